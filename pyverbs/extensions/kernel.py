"""What the kernel says about a device, whatever the library makes of it."""

import errno
import os
import stat
import struct
from collections.abc import Mapping
from dataclasses import dataclass, field

import pyverbs
from pyverbs.extensions.channel import Channel, Command, body, is_channel

# struct ib_uverbs_ex_query_device_resp: the offset and format of the fields that tell of a capability.
_FIELDS = {
    "max_qp": (52, "I"),
    "device_cap_flags": (60, "I"),
    "max_mw": (120, "I"),
    "max_mcast_grp": (132, "I"),
    "max_srq": (156, "I"),
    "comp_mask": (176, "I"),
    "response_length": (180, "I"),
    "odp_general_caps": (184, "Q"),
    "rc_odp_caps": (192, "I"),
    "uc_odp_caps": (196, "I"),
    "ud_odp_caps": (200, "I"),
    "completion_timestamp_mask": (208, "Q"),
    "hca_core_clock": (216, "Q"),
    "device_cap_flags_ex": (224, "Q"),
    "rss_supported_qpts": (232, "I"),
    "max_rwq_indirection_tables": (236, "I"),
    "max_rwq_indirection_table_size": (240, "I"),
    "max_wq_type_rq": (248, "I"),
    "raw_packet_caps": (252, "I"),
    "max_num_tags": (260, "I"),
    "max_cq_moderation_count": (280, "H"),
    "max_cq_moderation_period": (282, "H"),
    "max_dm_size": (288, "Q"),
    "xrc_odp_caps": (296, "I"),
}
SHORTEST_REPLY, KNOWN_REPLY = 184, 304


def parse_device(reply: bytes) -> dict[str, int]:
    """Reads a reply by its `response_length`. A field that the kernel did not write is left out, which 0 is not."""
    written = struct.unpack_from("=I", reply, _FIELDS["response_length"][0])[0] if len(reply) >= SHORTEST_REPLY else 0
    if written < SHORTEST_REPLY:
        raise pyverbs.PyverbsRDMAError(f"the kernel's reply to a device query has {written} bytes", errno.EPROTO)
    return {
        name: struct.unpack_from(f"={kind}", reply, offset)[0]
        for name, (offset, kind) in _FIELDS.items()
        if offset + struct.calcsize(f"={kind}") <= min(written, len(reply))
    }


def query_device(channel: Channel, room: int = KNOWN_REPLY) -> dict[str, int]:
    """Asks for the device's capabilities, with `room` bytes for the reply."""
    reply, _ = channel.send(Command.EX_QUERY_DEVICE, body(), room=room)
    return parse_device(reply)


@dataclass(frozen=True)
class Report:
    """The device query's fields and the commands that exist, or the `failure` to get them. shm0 has no driver."""

    has_driver: bool = True
    failure: str = ""
    fields: Mapping[str, int] = field(default_factory=dict)
    commands: frozenset[Command] = frozenset()


def query(device_name: str) -> Report:
    """Uses a context that is opened for this alone."""
    with pyverbs.Context(name=device_name) as ctx:
        return query_channel(ctx.cmd_fd)


def query_channel(cmd_fd: int) -> Report:
    if not is_channel(cmd_fd):
        if cmd_fd > 2 and stat.S_ISCHR(os.fstat(cmd_fd).st_mode) and not os.path.isdir("/sys/dev/char"):
            return Report(failure="/sys/dev is not mounted")
        return Report(has_driver=False)
    channel = Channel(cmd_fd)
    try:
        commands = frozenset(filter(channel.has, Command))
        if Command.QUERY_DEVICE not in commands:  # every device has that, so its absence tells nothing of the rest
            return Report(failure="this driver takes no written commands")
        return Report(fields=query_device(channel) if Command.EX_QUERY_DEVICE in commands else {}, commands=commands)
    except pyverbs.PyverbsRDMAError as error:
        return Report(failure=os.strerror(error.error_code))
