"""A vendor's service on QP1 with replies of many segments, and a client that asks it: mad_service.py [DEVICE]"""

import sys

from pyverbs import mad
from pyverbs.mad import Method

VENDOR, OUI, SQUARES = 0x33, 0x123456, 0x10
RMPP = {VENDOR: [Method.GET_RESP]}


def serve(agent: mad.Agent, request: mad.Message) -> None:
    count = request.header.attribute_modifier
    if request.header.attribute_id != SQUARES:
        agent.reply(request, status=mad.STATUS_BAD_ATTRIBUTE)
    elif count > 10_000:
        agent.reply(request, status=mad.STATUS_BAD_VALUE)
    else:
        agent.reply(request, " ".join(str(number**2) for number in range(count)).encode())


def main(device: str | None = None) -> None:
    with (
        mad.register(
            device, mgmt_class=VENDOR, class_version=1, oui=OUI, methods=[Method.GET], rmpp=RMPP, recv_handler=serve
        ) as server,
        mad.register(device, rmpp=RMPP) as client,
    ):
        where = server.address.message_options()
        request = mad.Message.build(VENDOR, Method.GET, SQUARES, modifier=1000, oui=OUI, timeout_ms=5000, **where)
        squares = client.request(request).data.split()
        print(f"{len(squares)} squares, up to {int(squares[-1])}")


if __name__ == "__main__":
    main(*sys.argv[1:2])
