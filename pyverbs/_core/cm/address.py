"""Host names and ports, as the sockaddrs that librdmacm takes."""

import errno
import os
import socket
import struct
import threading
from typing import TypeAlias

from pyverbs import librdmacm_enums as ce
from pyverbs._core.cm.errors import AddressError
from pyverbs._core.verbs import PyverbsObject
from pyverbs._support.checks import number
from pyverbs._support.deadline import Deadline
from pyverbs._support.errors import ArgumentError, ArgumentTypeError, WaitTimeoutError
from pyverbs._support.structures import Structure

Host: TypeAlias = str | bytes | None
Service: TypeAlias = str | bytes | int | None
Address: TypeAlias = tuple[str, int]

_FAMILY = struct.Struct("=H")


def pack(address: Address) -> bytes:
    host, port = address
    if ":" not in host:
        return _FAMILY.pack(socket.AF_INET) + struct.pack(">H4s8x", port, socket.inet_aton(host))
    host, _, scope = host.partition("%")
    place = struct.pack(">H4x16s", port, socket.inet_pton(socket.AF_INET6, host))
    return _FAMILY.pack(socket.AF_INET6) + place + struct.pack("=I", int(scope or 0))


def unpack(raw: bytes) -> Address | None:
    """Returns None for an address that is not set, or is not IP."""
    family, port = raw[:2], int.from_bytes(raw[2:4], "big")
    if family == _FAMILY.pack(socket.AF_INET):
        return socket.inet_ntoa(raw[4:8]), port
    if family == _FAMILY.pack(socket.AF_INET6):
        (scope,) = struct.unpack("=I", raw[24:28])
        return socket.inet_ntop(socket.AF_INET6, raw[8:24]) + (f"%{scope}" if scope else ""), port
    return None


def format_address(address: Address | None) -> str:
    """A (host, port) as `host:port`, with an IPv6 host in brackets."""
    if address is None:
        return "an unknown address"
    host, port = address
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _ask(host: Host, service: Service, flags: int) -> list[Address] | Exception:
    try:
        rows = socket.getaddrinfo(host or None, service, type=socket.SOCK_STREAM, flags=flags)
    except (OSError, ValueError) as error:
        return error
    scopes = [f"%{place[3]}" if len(place) == 4 and place[3] else "" for *_, place in rows]
    return [(str(row[4][0]).partition("%")[0] + scope, int(row[4][1])) for row, scope in zip(rows, scopes, strict=True)]


def lookup(host: Host, service: Service, flags: int = 0, timeout: float | None = None) -> list[Address]:
    """Returns the numeric addresses of a host, best first. `flags` are the RAI_ constants."""
    deadline = Deadline(timeout)
    if not isinstance(host, str | bytes | None):
        raise ArgumentTypeError(f"a host must be str, not {type(host).__name__}")
    if isinstance(service, str | bytes) and service.isascii() and service.isdigit() and len(service) < 20:
        service = int(service)
    if not isinstance(service, str | bytes):
        service = number(0 if service is None else service, "a port", 0xFFFF)
    if "\0" in "".join(os.fsdecode(text) for text in (host, service) if isinstance(text, str | bytes)):
        raise ArgumentError("a host or a service cannot hold a NUL character")
    passive = socket.AI_PASSIVE if flags & ce.RAI_PASSIVE else 0
    answers = [_ask(host, service, passive | socket.AI_NUMERICHOST)]
    if isinstance(answers[0], socket.gaierror) and not flags & ce.RAI_NUMERICHOST:
        # The resolver has no timeout and ignores signals, so it gets a thread that can be left behind.
        asker = threading.Thread(target=lambda: answers.append(_ask(host, service, passive)), daemon=True)
        asker.start()
        asker.join(deadline.left())
        if len(answers) == 1:
            raise WaitTimeoutError(f"the name {host!r} was not resolved within {timeout} s", errno.ETIMEDOUT)
    found = answers[-1]
    if isinstance(found, Exception):
        raise AddressError(f"Failed to resolve {host!r}, port {service!r}: {found}", errno.EADDRNOTAVAIL) from None
    return list(dict.fromkeys(found))


class AddrInfo(Structure, PyverbsObject):
    """A local address, a peer's, or both. `source` and `destination` are (numeric host, port), or None."""

    source: Address | None = None
    destination: Address | None = None
    port_space: int = ce.RDMA_PS_TCP
    flags: int = 0

    def __init__(
        self,
        src: Host = None,
        dst: Host = None,
        src_service: Service = None,
        dst_service: Service = None,
        port_space: int = 0,
        flags: int = 0,
        *,
        timeout: float | None = None,
    ) -> None:
        deadline = Deadline(timeout)
        self.port_space = number(port_space, "port_space", 0xFFFF) or ce.RDMA_PS_TCP
        self.flags = number(flags, "flags", 0xFFFFFFFF)
        sources = targets = None
        if src is not None or src_service is not None:
            sources = lookup(src, src_service, self.flags | ce.RAI_PASSIVE, deadline.left())
        if dst is not None or dst_service is not None:
            targets = lookup(dst, dst_service, self.flags, deadline.left())
        if sources and targets:
            pairs = [(ours, theirs) for theirs in targets for ours in sources if (":" in ours[0]) == (":" in theirs[0])]
            if not pairs:
                raise ArgumentError(f"{src!r} and {dst!r} are of different families; use IPv4 or IPv6 for both")
            self.source, self.destination = pairs[0]
        else:
            self.source, self.destination = sources[0] if sources else None, targets[0] if targets else None

    def get_addrinfo(
        self,
        src: Host = None,
        dst: Host = None,
        src_service: Service = None,
        dst_service: Service = None,
        port_space: int = 0,
        flags: int = 0,
    ) -> None:
        """Looks these up, in place of what it held."""
        vars(self).update(vars(AddrInfo(src, dst, src_service, dst_service, port_space, flags)))

    def close(self) -> None:
        """Does nothing: an AddrInfo owns nothing."""

    def __repr__(self) -> str:
        return f"<AddrInfo source={self.source} destination={self.destination}>"


def either(first: Address | None, second: Address | None) -> Address:
    address = first or second
    if address is None:
        raise ArgumentError("this AddrInfo holds no IP address; make one with src= or dst=")
    return address
