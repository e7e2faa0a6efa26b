"""The server's side: it does what each round asks, and keeps no figures."""

from pyverbs.cli.bench.control import MAX_ROUND, MAX_SIZE, MAX_SPIN_US, Control, Kind, Role
from pyverbs.cli.bench.lane import Lane


def _welcome(control: Control) -> Lane:
    _, (least, most, spin_us, endpoint) = control.hear(Kind.HELLO)
    control.within(most, 1, MAX_SIZE, "the largest size")
    control.within(least, 1, most, "the least size")
    control.within(spin_us, 0, MAX_SPIN_US, "the time to spin")
    lane = Lane(control, least, most, spin_us / 1e6)
    lane.connect(endpoint)
    name = control.device.encode(errors="replace")
    control.tell(Kind.WELCOME, control.has_atomics, name, lane.endpoint.to_bytes(), lane.mr.remote().to_bytes())
    return lane


def _play(control: Control, lane: Lane, role: int, size: int, count: int) -> None:
    control.within(role, 0, int(max(Role)), "a role")
    control.within(size, 1, len(lane.mr), "a size")
    control.within(count, 1, MAX_ROUND, "a count")
    control.tell(Kind.READY)
    with lane.watching_the_peer():
        if role == Role.ECHO:
            lane.echo(size, count)
        elif role == Role.RECEIVE:
            lane.receive(count)


def serve(control: Control) -> None:
    lane = _welcome(control)
    while True:
        kind, fields = control.hear(Kind.DONE, Kind.FILL, Kind.CHECK, Kind.ROUND)
        if kind is Kind.DONE:
            return
        if kind is Kind.ROUND:
            _play(control, lane, *fields)
            continue
        control.within(size := fields[0], 1, len(lane.mr), "a size")
        if kind is Kind.FILL:
            lane.fill(fields[1], size)
            control.tell(Kind.READY)
        else:
            control.tell(Kind.CHECKSUM, lane.checksum(size))
