"""An engine's address, and the proof that each side knows its secret. No I/O."""

import errno
import hmac
import os
import re
from typing import NamedTuple

from pyverbs import ArgumentError
from pyverbs._support.checks import instance
from pyverbs.transfer.errors import AuthenticationError, ProtocolError

_MAGIC, _VERSION = b"PVXF", 1
_NONCE, _PROOF = 16, 32
SECRET_SIZE = 16
CHALLENGE_SIZE = len(_MAGIC) + 1 + _NONCE
RESPONSE_SIZE = CHALLENGE_SIZE + _PROOF
VERDICT_SIZE = _PROOF
REFUSAL = bytes(VERDICT_SIZE)

_ADDRESS = re.compile(r"(?:\[([0-9a-f:.]+(?:%[\w.-]+)?)\]|([\w.-]+)):([0-9]{1,5})/([0-9a-f]{32})", re.A | re.I)
_MAX_ADDRESS = 400


class Address(NamedTuple):
    host: str
    port: int
    secret: bytes

    @classmethod
    def parse(cls, text: str) -> "Address":
        """Its error never quotes the text, which may hold the secret."""
        found = len(instance(text, str, "address")) <= _MAX_ADDRESS and _ADDRESS.fullmatch(text.strip("\ufeff \t\r\n"))
        if not found or not 0 < int(found[3]) < 65536:
            raise ArgumentError(
                "this is not an engine's address, which is HOST:PORT/SECRET with 32 hex digits; pass the whole of the "
                "other side's engine.address"
            )
        return cls(found[1] or found[2], int(found[3]), bytes.fromhex(found[4]))

    def reveal(self) -> str:
        return f"{self}/{self.secret.hex()}"

    def __repr__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def challenge() -> bytes:
    return _MAGIC + bytes([_VERSION]) + os.urandom(_NONCE)


def _proof(secret: bytes, role: bytes, listener_challenge: bytes, caller_challenge: bytes) -> bytes:
    return hmac.digest(secret, role + listener_challenge + caller_challenge, "sha256")


def respond(address: Address, theirs: bytes) -> tuple[bytes, bytes]:
    """The caller's step. Returns its response, and the verdict that only the right listener can give."""
    if len(theirs) != CHALLENGE_SIZE or not theirs.startswith(_MAGIC):
        raise ProtocolError(f"what listens at {address} is no transfer engine; check the address")
    if (version := theirs[len(_MAGIC)]) != _VERSION:
        raise ProtocolError(f"{address} speaks version {version}, and we speak 1; install the same pyverbs-ng on both")
    own = challenge()
    return own + _proof(address.secret, b"caller", theirs, own), _proof(address.secret, b"listener", theirs, own)


def judge(secret: bytes, own: bytes, response: bytes) -> bytes:
    """The listener's step. Returns its own proof, or REFUSAL."""
    theirs, proof = response[:CHALLENGE_SIZE], response[CHALLENGE_SIZE:]
    if not hmac.compare_digest(proof, _proof(secret, b"caller", own, theirs)):
        return REFUSAL
    return _proof(secret, b"listener", own, theirs)


def confirm(address: Address, expected: bytes, verdict: bytes) -> None:
    if not hmac.compare_digest(expected, verdict):
        raise AuthenticationError(
            f"the engine at {address} has another secret; each Engine makes a new one, so get its present address",
            errno.EACCES,
        )
