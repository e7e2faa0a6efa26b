"""A tensor transport for Ray's actors. Ray and PyTorch are imported when register() is called."""

import warnings
from collections.abc import Sequence

from pyverbs import ArgumentError, PyverbsUserError
from pyverbs._support.checks import seconds

__all__ = ["register"]

TESTED_RAY = "2.61"

_INSTALL = "pip install 'pyverbs-ng[ray]'"


class RayMissingError(PyverbsUserError, ImportError):
    """Ray or PyTorch is not installed, or Ray lacks the hook."""


def register(*, devices: Sequence[str] | None = None, peer_timeout: float | None = 30) -> None:
    """Adds the transport that `@ray.method(tensor_transport="pyverbs")` names.

    Call it before such a method is defined, in the process that creates the actors. The options reach every actor, and
    are those of pyverbs.transfer.Engine. A second call with the same ones does nothing.
    """
    if not seconds(peer_timeout, "peer_timeout"):
        raise ArgumentError("peer_timeout must be more than 0 seconds, or None for never")
    if devices is not None and not (isinstance(devices, list | tuple) and devices):
        raise ArgumentError("devices must be a list of names, as in ['mlx5_0', 'mlx5_1:2']")
    options = {"devices": None if devices is None else list(devices), "peer_timeout": peer_timeout}
    try:
        import ray
        import torch
    except ImportError as error:
        raise RayMissingError(f"the transport needs Ray and PyTorch ({error}); {_INSTALL}") from error
    unknown = f"pyverbs is tested with Ray {TESTED_RAY}, and this is Ray {ray.__version__}"
    try:
        from ray.experimental import register_tensor_transport
        from ray.experimental.rdt.util import get_tensor_transport_manager

        from pyverbs.integrations.ray.storages import DEVICE_TYPES
        from pyverbs.integrations.ray.transport import NAME, Transport
    except ImportError as error:
        message = f"{unknown}, whose hook for tensor transports is missing or differs ({error}); {_INSTALL}"
        raise RayMissingError(message) from error
    if ray.__version__.split(".")[:2] != TESTED_RAY.split("."):
        message = f"{unknown}. Its hook for tensor transports is alpha, and may have changed; if it has, {_INSTALL}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)

    class ConfiguredTransport(Transport):  # Ray pickles a local class by value, which takes the options to the actors
        engine_options = options

    try:
        register_tensor_transport(NAME, list(DEVICE_TYPES), ConfiguredTransport, torch.Tensor)
    except ValueError:  # by an earlier call or, in an actor, by Ray
        if (known := get_tensor_transport_manager(NAME).engine_options) != options:
            raise ArgumentError(f"the transport is registered with {known}, and Ray cannot change that") from None
