"""A data transfer. One object is the request while it is in flight and the event afterwards, which saves making two."""

from typing import Any, ClassVar

from pyverbs import QP, WC
from pyverbs.dat.constants import Completion
from pyverbs.dat.events import DTOEvent

# Plain integers: arithmetic on an IntFlag costs as much as a whole post.
SUPPRESS = int(Completion.SUPPRESS)
SOLICITED_WAIT = int(Completion.SOLICITED_WAIT)
UNSIGNALLED = int(Completion.UNSIGNALLED)
BARRIER_FENCE = int(Completion.BARRIER_FENCE)


class Request(DTOEvent):
    """What ep.post() takes. An extension with a transfer of its own derives from this."""

    fills: ClassVar[bool] = False
    """True has a post refused before start() unless the LMR has LOCAL_WRITE. Privileges hold without it, too."""
    allowed_flags: ClassVar[int] = SUPPRESS | UNSIGNALLED | BARRIER_FENCE

    def start(self, qp: QP, local: Any, remote: Any, wr_id: int, flags: int) -> None:
        """Posts exactly one signaled request with `wr_id`, or raises. `local` is as the QP's methods take it.

        `qp` has the methods of the endpoint's QP, and checks each post against this rule and the LMRs' privileges.
        """
        raise NotImplementedError

    def finish(self, wc: WC) -> DTOEvent | None:
        """Called on success, in whichever thread finds the completion. It may return another event to queue."""
        return self
