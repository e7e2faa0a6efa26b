"""Making the TCP connection between the two sides."""

import socket
from typing import Any

from pyverbs.cli.output import CommandError, describe


def address_text(address: tuple[Any, ...]) -> str:
    host, port = address[:2]
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def listen(host: str, port: int) -> socket.socket:
    """An empty host means every address, IPv4 and IPv6."""
    try:
        if not host:
            both = socket.has_dualstack_ipv6()
            return socket.create_server(
                ("", port), family=socket.AF_INET6 if both else socket.AF_INET, dualstack_ipv6=both
            )
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        return socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        reason = describe(error).partition(" (while attempting")[0]
        raise CommandError(f"cannot listen on {address_text((host or '*', port))}: {reason}") from None


def connect(host: str, port: int, timeout: float) -> socket.socket:
    try:
        return socket.create_connection((host, port), timeout)
    except (OSError, UnicodeError) as error:
        hint = (
            "; is `pyverbs ping --listen` running there?" if isinstance(error, ConnectionError | TimeoutError) else ""
        )
        raise CommandError(f"cannot connect to {address_text((host, port))}: {describe(error)}{hint}") from None


def loopback_pair(port: int, timeout: float) -> tuple[socket.socket, socket.socket]:
    """The two ends of one connection over loopback."""
    with listen("127.0.0.1", port) as listener:
        listener.settimeout(timeout)
        client = connect("127.0.0.1", listener.getsockname()[1], timeout)
        while True:
            server, address = listener.accept()
            if address == client.getsockname():
                return client, server
            server.close()  # some other local program got in first
