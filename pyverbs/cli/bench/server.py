"""The server's side: it does what each round asks, and keeps no figures."""

from pyverbs.cli.bench import connect, paged
from pyverbs.cli.bench.control import MAX_ROUND, MAX_SIZE, MAX_SPIN_US, Control, Kind, Role
from pyverbs.cli.bench.datapath import DataPath


def _welcome(control: Control, kind: Kind, least: int, most: int, spin_us: int, *endpoint: bytes) -> DataPath:
    control.check_range(most, 1, MAX_SIZE, "the largest size")
    control.check_range(least, 1, most, "the least size")
    control.check_range(spin_us, 0, MAX_SPIN_US, "the time to spin")
    datapath = DataPath(control, least, most, spin_us / 1e6, deep=kind is Kind.CM_HELLO)
    device = control.has_atomics, control.device.encode(errors="replace")
    buffer = datapath.mr.remote().to_bytes()
    if kind is Kind.CM_HELLO and control.over_tcp:
        control.send_fields(Kind.CM_WELCOME, *device, 0, datapath.ready_for, buffer)
        connect.over_tcp(control, datapath)
    elif kind is Kind.CM_HELLO:
        listener, port = connect.listen(control)
        control.send_fields(Kind.CM_WELCOME, *device, port, datapath.ready_for, buffer)
        connect.accept(control, datapath, listener)
    else:
        ours = connect.own_endpoint(control, datapath.qp)
        connect.to_endpoint(control, datapath, *endpoint)
        control.send_fields(Kind.WELCOME, *device, ours, buffer)
    return datapath


def _serve_round(control: Control, datapath: DataPath, role: int, size: int, count: int) -> None:
    control.check_range(role, 0, int(max(Role)), "a role")
    control.check_range(size, 1, len(datapath.mr), "a size")
    control.check_range(count, 1, MAX_ROUND, "a count")
    control.send_fields(Kind.READY)
    with control.peer_failure_first():
        if role == Role.ECHO:
            datapath.echo(size, count)
        elif role == Role.RECEIVE:
            datapath.receive(count)


def serve(control: Control, every_device: bool = False) -> None:
    kind, fields = control.receive_fields(Kind.PAGES, Kind.CM_HELLO, Kind.HELLO)
    if kind is Kind.PAGES:
        paged.serve(control, every_device, fields)
        return
    datapath = _welcome(control, kind, *fields)
    while True:
        kind, fields = control.receive_fields(Kind.DONE, Kind.FILL, Kind.CHECK, Kind.ROUND)
        if kind is Kind.DONE:
            return
        if kind is Kind.ROUND:
            _serve_round(control, datapath, *fields)
            continue
        control.check_range(size := fields[0], 1, len(datapath.mr), "a size")
        if kind is Kind.FILL:
            datapath.fill(fields[1], size)
            control.send_fields(Kind.READY)
        else:
            control.send_fields(Kind.CHECKSUM, datapath.checksum(size))
