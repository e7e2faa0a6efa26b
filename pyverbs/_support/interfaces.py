"""The host's network interfaces."""

import fcntl
import os
import socket

_SIOCGIFADDR = 0x8915


def ipv4_of(interface: str) -> str | None:
    """None if there is no such interface, or it has no IPv4 address."""
    try:
        with socket.socket(type=socket.SOCK_DGRAM) as probe:
            socket.if_nametoindex(interface)  # the ioctl would cut a long name short
            answer = fcntl.ioctl(probe, _SIOCGIFADDR, os.fsencode(interface).ljust(40, b"\0"))
    except OSError:
        return None
    return socket.inet_ntoa(answer[20:24])


def ipv4_addresses() -> list[str]:
    return [address for _, name in socket.if_nameindex() if (address := ipv4_of(name))]
