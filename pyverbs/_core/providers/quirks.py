"""What one vendor's provider does that could crash a program.

mlx5 has the adapter put a message of up to 64 bytes in the completion, and copies it to the SGE's address as it polls.
For a dma-buf or device memory that address is an offset. It reads the switch each time that it creates a QP.
"""

import os

SCATTER_SWITCH = "MLX5_SCATTER_TO_CQE"
MLX5_VENDOR = 0x02C9


def scatters(vendor: int) -> bool:
    return vendor == MLX5_VENDOR and os.environ.get(SCATTER_SWITCH) != "0"


def stop_scattering(vendor: int) -> None:
    """For the QPs that are made from now on, unless the user has chosen."""
    if vendor == MLX5_VENDOR:
        os.environ.setdefault(SCATTER_SWITCH, "0")
