"""Enhanced connection establishment: the client offers options, and the server answers with those that both have."""

import contextlib

from pyverbs._core.verbs import ECE, QP, RawId, adopt_ece
from pyverbs._support.errors import UnsupportedError


def offer(raw: RawId, qp: QP, wanted: bool | ECE | None) -> None:
    """Has the id's next message carry the QP's options."""
    with contextlib.suppress(UnsupportedError):
        own = wanted if isinstance(wanted, ECE) else qp.query_ece()
        if own.vendor_id:
            raw.set_local_ece(own.vendor_id, own.options, 0)


def adopt(raw: RawId, qp: QP, wanted: bool | ECE | None) -> bool:
    """Gives the QP the peer's options, before RTR. Returns whether the peer sent any."""
    with contextlib.suppress(UnsupportedError):
        code, vendor_id, options, _ = raw.get_remote_ece()
        if not code and vendor_id:
            adopt_ece(qp, ECE(vendor_id, options & wanted.options if isinstance(wanted, ECE) else options))
            return True
    return False
