"""Moving lists of pages through one QP, with no Python for each page. pyverbs.transfer is built on this."""

from pyverbs._core.verbs import Pages, PageTransfer, advance_all, tensor_layout

__all__ = ["PageTransfer", "Pages", "advance_all", "tensor_layout"]
