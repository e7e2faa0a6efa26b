"""The order of the checks: from the library up to a transfer, leaving out what an earlier failure makes pointless."""

import os
from collections.abc import Generator, Iterator

import pyverbs
from pyverbs import libibverbs_enums as e
from pyverbs import shm
from pyverbs.cli.common import attributes
from pyverbs.cli.common.output import describe
from pyverbs.cli.common.selection import name_of
from pyverbs.cli.doctor import host, system
from pyverbs.cli.doctor.finding import Finding
from pyverbs.cli.doctor.loopback import check_loopback
from pyverbs.cli.doctor.nodes import explain_unusable
from pyverbs.cli.doctor.planes import check_management_device
from pyverbs.cli.doctor.ports import check_port
from pyverbs.cmid import has_cm

_Ports = list[tuple[str, int]]
_UNUSED_PORT = ("port", "subnet-manager", "gid")


def _check_device(name: str, iwarp: bool) -> Iterator[Finding]:
    try:
        ctx = pyverbs.Context(name=name)
    except pyverbs.PyverbsError as error:
        yield (check_management_device(name) or explain_unusable(name, error)).at(name)
        return
    try:
        with ctx:
            for port in attributes.port_numbers(ctx):
                yield from (finding.at(name, port) for finding in check_port(ctx, port, iwarp))
    except pyverbs.PyverbsError as error:
        yield Finding("error", "device", describe(error)).at(name)


def _check_devices(only: str | None) -> Generator[Finding, None, _Ports]:
    """Returns the ports that are fit for a transfer."""
    iwarp = {name_of(device): device.transport_type == e.IBV_TRANSPORT_IWARP for device in pyverbs.get_device_list()}
    names = sorted({*iwarp, *system.listing(system.sysfs("class/infiniband"))})
    if not names:
        yield from host.explain_no_device()
        return []
    if only is not None and only not in names:
        yield Finding("error", "device", f"there is no device {only!r}; this host has {', '.join(names)}")
        return []
    findings = [found for name in ([only] if only else names) for found in _check_device(name, iwarp.get(name, False))]
    ports = dict.fromkeys((found.device, found.port) for found in findings if found.device and found.port)
    broken = {(found.device, found.port) for found in findings if found.level == "error"}
    fit = [port for port in ports if port not in broken]
    for found in findings:
        # Many hosts have a port that nobody has cabled or given an address.
        unused = fit and found.level == "error" and found.check in _UNUSED_PORT
        yield found._replace(level="warning") if unused else found
    if any(has_cm(name) for name, _ in ports):
        yield host.check_connection_manager()
    elif ports:
        message = "EFA has no RDMA CM, so no listen(), connect() or DAT; transfer, ping and bench meet over TCP"
        yield Finding("ok", "rdma-cm", message)
    return fit


def _check_host(only: str | None) -> Generator[Finding, None, _Ports]:
    yield (library := host.check_verbs_library())
    ports: _Ports = []
    if library.level == "ok":
        ports = yield from _check_devices(only)
    elif not system.listing(system.sysfs("class/infiniband")):
        yield from host.explain_no_device()
    yield host.check_locked_memory()
    return ports


def examine(only: str | None) -> Iterator[Finding]:
    backend = os.environ.get("PYVERBS_BACKEND") or "system"
    unset = ("unset PYVERBS_BACKEND",)
    ports: _Ports = []
    if backend not in ("system", "shm"):
        yield Finding("error", "backend", f"PYVERBS_BACKEND is {backend!r}", "It must be system, shm or unset:", unset)
        return
    if backend == "shm" and only != shm.DEVICE:
        message = f"PYVERBS_BACKEND=shm hides every device but {shm.DEVICE}"
        yield Finding("error" if only else "warning", "backend", message, "To examine this host's own:", unset)
    elif only != shm.DEVICE:
        ports = yield from _check_host(only)
    # With no port to try, the software device at least shows whether the package itself works.
    for device, port in ports or [(shm.DEVICE, 1)]:
        yield check_loopback(device, port).at(device, port)
