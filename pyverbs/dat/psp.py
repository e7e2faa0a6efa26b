"""Public service points."""

import errno

from pyverbs import cm_enums as ce
from pyverbs.cmid import AddrInfo, CMEvent
from pyverbs.dat._engine import wire
from pyverbs.dat._engine.resource import Resource
from pyverbs.dat.constants import HandleType, Stream
from pyverbs.dat.cr import CR
from pyverbs.dat.errors import ConnQualInUseError
from pyverbs.dat.evd import EVD, queue_for
from pyverbs.dat.events import CREvent
from pyverbs.dat.handle import Handle, check_handle
from pyverbs.dat.ia import IA


class PSP(Handle):
    """Listens at `conn_qual`, or with 0 at a free one. Requests come to `evd`, whose length is the backlog."""

    handle_type = HandleType.PSP
    ia: IA

    def __init__(self, ia: IA, conn_qual: int, evd: EVD) -> None:
        check_handle(ia, HandleType.IA, "ia")
        ia.resource.change(self._listen, ia, conn_qual, evd)

    def _listen(self, ia: IA, conn_qual: int, evd: EVD) -> None:
        queue_for(evd, Stream.CR, "evd", ia)
        self.evd, adapter, port = evd, ia.resource.adapter, wire.port_of(conn_qual)
        cmid = adapter.progress.new_id()
        try:
            # So that the connections of an earlier service point do not keep the port from this one.
            cmid.set_option(ce.RDMA_OPTION_ID, ce.RDMA_OPTION_ID_REUSEADDR, 1)
            cmid.bind_addr(AddrInfo(src=adapter.bound_to or "0.0.0.0", src_service=port))
            cmid.listen()
        except BaseException as error:
            cmid.close()
            # The kernel gives the second when either of the two is bound to every address.
            if port and getattr(error, "errno", None) in (errno.EADDRINUSE, errno.EADDRNOTAVAIL):
                raise ConnQualInUseError(f"the port {port} is taken; choose another conn_qual, or 0") from error
            raise
        _, port = cmid.local_address or ("", port)
        self.conn_qual: int = conn_qual or port
        self._open(Resource(adapter, self.handle_type, self, lambda: adapter.progress.close_id(cmid)), ia, evd)
        adapter.progress.watch(cmid, self._on_event)

    def _on_event(self, event: CMEvent) -> None:
        if event.event_type != ce.RDMA_CM_EVENT_CONNECT_REQUEST:
            return
        if event.id.dev_name != self.ia.context.name:
            event.id.close()  # which rejects it
            return
        cr = CR(self, event)
        if not self.evd.resource.offer(CREvent(self, cr)):
            cr.close()
            self.evd.resource.report_overflow()
