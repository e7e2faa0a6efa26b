"""From an adapter's name to an open device and its IP address, and from a peer's to its address."""

import contextlib
import ipaddress

import pyverbs
from pyverbs._support.interfaces import ipv4_addresses, ipv4_of
from pyverbs.cmid import CMID, AddrInfo, CMEventChannel, lookup
from pyverbs.dat import conf
from pyverbs.dat.constants import ReturnSubtype
from pyverbs.dat.errors import ConfError, ProviderNotFoundError

_LOOKUP_TIMEOUT = 10.0


def open_adapter(name: str | None) -> tuple[pyverbs.Context, str | None]:
    """Returns the device, and the address that an entry ties it to. A device's name comes before an entry's."""
    try:
        return pyverbs.open_device(name), None
    except (pyverbs.NoDeviceError, pyverbs.LibraryNotFoundError) as error:
        if name is None:
            raise
        entries = [entry for entry in conf.read_conf() if entry.name == name]
        if not entries:
            path = conf.conf_path()
            searched = "there is no dat.conf" if path is None else f"{path!r} has no entry {name[:80]!r}"
            raise ProviderNotFoundError(f"{searched}. {error}", ReturnSubtype.NAME_NOT_REGISTERED) from None
    usable = [entry for entry in entries if entry.api_version.startswith("u2.")]
    if not usable:
        raise ProviderNotFoundError(
            f"the entry {name!r} is for API {entries[0].api_version}; add one for u2.0", ReturnSubtype.MAJOR_NOT_FOUND
        )
    return _open_entry(max(usable, key=lambda entry: entry.default))


def _open_entry(entry: conf.ConfEntry) -> tuple[pyverbs.Context, str | None]:
    words = entry.ia_params.split()
    place, port = [*words, "0", "0"][:2]
    if not 1 <= len(words) <= 2 or not (port.isascii() and port.isdigit()):
        raise ConfError(
            f"the entry {entry.name!r} has the parameters {entry.ia_params!r}; "
            'give a device, an interface or an address, and then a port or 0, as in "ib0 0"'
        )
    try:
        return pyverbs.open_device(place, int(port) or None), None
    except pyverbs.NoDeviceError as error:
        no_device = error
    if (found := _locate(ipv4_of(place) or place)) is None:
        raise ProviderNotFoundError(
            f"the entry {entry.name!r} names {place!r}, which is no RDMA device, and no interface or address of one "
            f"(see `rdma link` and `ip address`). {no_device}"
        )
    device, port_num, address = found
    return pyverbs.open_device(device, port_num), address


def _locate(host: str) -> tuple[str, int, str] | None:
    """The device and the port that have an address of this host, and that address."""
    with contextlib.suppress(pyverbs.PyverbsError), CMEventChannel() as channel, CMID(channel) as probe:
        probe.bind_addr(AddrInfo(src=host, timeout=_LOOKUP_TIMEOUT))
        if probe.dev_name is not None and probe.local_address is not None:
            return probe.dev_name, probe.port_num, probe.local_address[0]
    return None


def address_of(context: pyverbs.Context) -> str | None:
    """The port's first IPv4 address. InfiniBand's GIDs do not tell it, and iWARP's are MAC addresses."""
    if "cm_only" in context.quirks:
        port = context.name, context.port_num
        return next((address for address in ipv4_addresses() if _locate(address) == (*port, address)), None)
    for entry in context.query_gid_table():
        if entry.port_num == context.port_num and (mapped := ipaddress.IPv6Address(entry.gid_str()).ipv4_mapped):
            return str(mapped)
    return None


def route_to(host: str, port: int, ours: str | None, timeout: float | None) -> AddrInfo:
    """Prefers the family of our address: a name often has an IPv6 one too, where an IPv4 service point is not found."""
    found = lookup(host, port, timeout=timeout)
    address = min((place for place, _ in found), key=lambda place: _is_ipv6(place) != _is_ipv6(ours))
    return AddrInfo(src=ours if _is_ipv6(address) == _is_ipv6(ours) else None, dst=address, dst_service=port)


def _is_ipv6(address: str | None) -> bool:
    return ":" in (address or "")
