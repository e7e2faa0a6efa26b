"""Meeting a peer over TCP: listening, calling, and the handshake's I/O."""

import asyncio
import contextlib
import errno
import ipaddress
import os
import socket
from collections.abc import Callable

from pyverbs import ArgumentError, PyverbsError, PyverbsRDMAError
from pyverbs.transfer import handshake
from pyverbs.transfer.control import Control, notice_silence
from pyverbs.transfer.errors import UnreachableError
from pyverbs.transfer.handshake import Address
from pyverbs.transfer.session import Greeting, Host, greeting_of, read_greeting

MAX_UNPROVEN = 128  # callers that have yet to prove the secret. One more turns the oldest away.
PROOF_SECONDS = 10.0

_ACCEPTS_AT_ONCE = 16  # well under MAX_UNPROVEN, so that a caller gets some turns of the loop in which to answer
_BACKLOG = 4096


def bind(host: str, port: int) -> socket.socket:
    try:
        family, _, _, _, place = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if ipaddress.ip_address(place[0]).is_unspecified:
            raise ArgumentError(f"peers cannot connect to {host!r}; give an address of this host that they can reach")
        return socket.create_server(place, family=family)
    except PyverbsError:
        raise
    except (OSError, ValueError) as error:
        code = max(getattr(error, "errno", None) or 0, 0) or errno.EADDRNOTAVAIL
        cure = "choose another port, or 0" if code == errno.EADDRINUSE else "give an address of this host"
        raise PyverbsRDMAError(f"Failed to listen on {host[:80]!r}, port {port} ({error}); {cure}", code) from None


def resolve(address: Address) -> str:
    try:
        return str(socket.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM)[0][4][0])
    except (OSError, ValueError) as error:
        raise UnreachableError(f"Failed to find {address} ({error}); check the address", errno.EHOSTUNREACH) from None


async def _greet(host: Host, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> tuple[Control, Greeting]:
    notice_silence(writer.get_extra_info("socket"), host.peer_timeout)
    control = Control(reader, writer)
    control.send("hello", 0, *greeting_of(host))
    kind, _, values = await control.receive()
    return control, read_greeting(kind, values)


async def serve(
    host: Host, listener: socket.socket, secret: bytes, admit: Callable[[Control, Greeting], object]
) -> None:
    unproven: dict[asyncio.StreamWriter, None] = {}

    async def meet(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.suppress(OSError, EOFError), contextlib.ExitStack() as undo:
            undo.callback(writer.transport.abort)
            timer = asyncio.get_running_loop().call_later(PROOF_SECONDS, writer.transport.abort)
            try:
                writer.write(challenge := handshake.challenge())
                verdict = handshake.judge(secret, challenge, await reader.readexactly(handshake.RESPONSE_SIZE))
            finally:
                timer.cancel()
                unproven.pop(writer, None)
            writer.write(verdict)
            if verdict != handshake.REFUSAL and writer.get_extra_info("peername"):
                admit(*await _greet(host, reader, writer))
                undo.pop_all()

    def accepted(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        unproven[writer] = None
        if len(unproven) > MAX_UNPROVEN:
            del unproven[oldest := next(iter(unproven))]
            oldest.transport.abort()
        host.loop.spawn(meet(reader, writer))

    with listener, contextlib.closing(await asyncio.start_server(accepted, sock=listener, backlog=_ACCEPTS_AT_ONCE)):
        listener.listen(_BACKLOG)
        await asyncio.Event().wait()


async def call(host: Host, address: Address, ip: str) -> tuple[Control, Greeting]:
    """Tries again if it is turned away before its proof was read, as happens in a crowd."""
    for pause in (0.01, 0.05, 0.2, 0.5, 1, 1, 1, 1):
        try:
            reader, writer = await asyncio.open_connection(ip, address.port)
        except OSError as error:
            code = error.errno or errno.ECONNREFUSED
            cure = "check that its engine is still running, and that no firewall is in the way"
            raise UnreachableError(f"Failed to reach {address} ({os.strerror(code)}); {cure}", code) from None
        with contextlib.ExitStack() as undo:
            undo.callback(writer.transport.abort)
            try:
                response, expected = handshake.respond(address, await reader.readexactly(handshake.CHALLENGE_SIZE))
                writer.write(response)
                handshake.confirm(address, expected, await reader.readexactly(handshake.VERDICT_SIZE))
                met = await _greet(host, reader, writer)
            except PyverbsError:
                raise
            except (OSError, EOFError):
                await asyncio.sleep(pause)
                continue
            undo.pop_all()
            return met
    message = f"what listens at {address} hangs up before the handshake is over; check that it is a transfer engine"
    raise UnreachableError(message, errno.ECONNRESET)
