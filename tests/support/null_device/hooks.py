"""Drives the null device from inside a process that runs under the `null_env` fixture."""

import ctypes
import json
import re
from collections.abc import Mapping
from ipaddress import IPv6Address
from pathlib import Path
from typing import Any, NamedTuple

GID_TYPES = {"ib": 0, "v1": 1, "v2": 2}
LINK_LAYERS = {"unspecified": 0, "infiniband": 1, "ethernet": 2}
PORT_STATES = {"down": 1, "init": 2, "armed": 3, "active": 4}
QP_STATES = {"reset": 0, "init": 1, "rtr": 2, "rts": 3, "sqd": 4, "sqe": 5, "err": 6}
MTUS = {256: 1, 512: 2, 1024: 3, 2048: 4, 4096: 5}
UNCHANGED = -1
QUIRKS = re.findall(r"^\tNULL_(\w+),", Path(__file__).with_name("null_device.h").read_text(), re.MULTILINE)


class Calls(NamedTuple):
    total: int
    with_gil: int


def fallible_verbs() -> set[str]:
    """The functions that open with VERB(), so that a misspelt name is an error."""
    source = "".join(Path(__file__).with_name(n).read_text() for n in ("device.c", "queues.c"))
    return set(re.findall(r"(\w+)\([^(){};]*\)\n\{\n(?:(?!\}).*\n)*?\tVERB\(", source))


class NullDevice:
    """Devices are null0 to null3; at first there is one, with one active InfiniBand port, LID 1.

    Verbs go by their exported names (`ibv_reg_mr`, `_ibv_query_gid_ex`), and the provider's
    operations by theirs: `post_send`, `post_recv`, `poll_cq` and `req_notify_cq`.
    """

    def __init__(self) -> None:
        self._library = ctypes.CDLL("libibverbs.so.1")
        self._library.null_read_calls.restype = ctypes.c_char_p
        if not self._library.null_sees_gil():
            raise RuntimeError("this interpreter does not export PyGILState_Check")

    def calls(self) -> dict[str, Calls]:
        """The verbs called since forget_calls(), with how many of the calls held the GIL."""
        found, total, with_gil, row = {}, ctypes.c_ulong(), ctypes.c_ulong(), 0
        while name := self._library.null_read_calls(row, *map(ctypes.byref, (total, with_gil))):
            if total.value:
                found[name.decode()] = Calls(total.value, with_gil.value)
            row += 1
        return found

    def forget_calls(self) -> None:
        self._library.null_forget_calls()

    def fail(self, verb: str, errno: int, *, after: int = 0, times: int | None = None) -> None:
        """Lets `after` calls of `verb` pass, then fails `times` (default: all). Errno 0 heals."""
        if verb not in fallible_verbs():
            raise ValueError(f"the null device has no verb {verb!r} that can fail")
        self._library.null_fail(verb.encode(), errno, after, -1 if times is None else times)

    def last_qp_attr(self, state: str | None = None) -> dict[str, Any]:
        """What ibv_modify_qp was last given, or last given with `state` ("init", "rtr", "rts").

        The keys are the C fields and "attr_mask", which is 0 if there was no such call.
        "ah_attr" is a dict that includes the fields of its GRH; "dgid" is an IPv6Address.
        """
        text = ctypes.create_string_buffer(2048)
        number = -1 if state is None else QP_STATES[state]
        self._library.null_print_qp_attr(number, text, ctypes.c_size_t(len(text)))
        attr: dict[str, Any] = json.loads(text.value)
        attr["ah_attr"]["dgid"] = IPv6Address(bytes.fromhex(attr["ah_attr"]["dgid"]))
        return attr

    def set_devices(self, count: int, *, ports: int = 1) -> None:
        """Lists up to four devices, with up to two ports each."""
        self._set("devices", count, ports)

    def set_atomics(self, offered: bool) -> None:
        """Sets whether the devices say that they have atomics, as at first they do."""
        self._set("atomics", offered)

    def set_provider(self, vendor: int, *, iwarp: bool = False) -> None:
        """Sets the vendor_id and the transport, for contexts that are opened from now on."""
        self._set("provider", vendor, iwarp)

    def behave(self, *quirks: str) -> None:
        """Takes on these faults of real providers, which null_device.h lists. "broken" ends every connection."""
        for quirk in quirks:
            self._set("quirk", QUIRKS.index(quirk.upper()))

    def set_port(
        self,
        *,
        state: str | None = None,
        link_layer: str | None = None,
        lid: int | None = None,
        mtu: int | None = None,
        flags: int | None = None,
        device: int = 0,
        port: int = 1,
    ) -> None:
        """Changes the attributes that are given. An Ethernet port loses its LID."""
        if lid is None:
            lid = 0 if link_layer == "ethernet" else UNCHANGED
        self._set(
            "port",
            device,
            port,
            UNCHANGED if state is None else PORT_STATES[state],
            UNCHANGED if link_layer is None else LINK_LAYERS[link_layer],
            lid,
            UNCHANGED if mtu is None else MTUS[mtu],
            UNCHANGED if flags is None else flags,
        )

    def set_gids(self, gids: Mapping[int, tuple[str, str]], *, device: int = 0, port: int = 1) -> None:
        """Replaces the 16-entry table, as in {0: ("fe80::1", "v1"), 3: ("::ffff:10.0.0.1", "v2")}.

        The indices left out are holes.
        """
        table = [gids.get(index, ("::", "ib")) for index in range(max(gids, default=-1) + 1)]
        raw = b"".join(IPv6Address(address).packed for address, _ in table)
        types = bytes(GID_TYPES[kind] for _, kind in table)
        self._set("gids", device, port, raw, types, len(table))

    def _set(self, what: str, *arguments: int | bytes) -> None:
        if getattr(self._library, f"null_set_{what}")(*arguments):
            raise ValueError(f"set_{what}: the null device has no room for that")
