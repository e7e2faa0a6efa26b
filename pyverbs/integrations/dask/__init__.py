"""Dask's rdma:// addresses. Dask imports this itself, through the entry point group distributed.comm.backends."""

from pyverbs.integrations.dask.backend import RDMABackend

__all__ = ["RDMABackend"]
