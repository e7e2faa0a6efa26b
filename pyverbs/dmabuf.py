"""GPU memory as a dma-buf, where rdma-core's pyverbs has it."""

from pyverbs._core.memory.dmabuf import DmaBuf

__all__ = ["DmaBuf"]
