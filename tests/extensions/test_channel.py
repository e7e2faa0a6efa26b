"""The wire format of the kernel's extended commands, against the C header."""

import os
import struct
import subprocess

import pytest

from pyverbs import ArgumentError, ArgumentTypeError, PyverbsRDMAError, RangeError
from pyverbs.extensions import kernel
from pyverbs.extensions.channel import Channel, Command, body, encode

MEMBERS = {
    **{name: f"base.{name}" for name in ("max_qp", "device_cap_flags", "max_mw", "max_mcast_grp", "max_srq")},
    **{name: name for name in ("comp_mask", "hca_core_clock", "device_cap_flags_ex", "max_wq_type_rq")},
    **{name: name for name in ("raw_packet_caps", "max_dm_size", "xrc_odp_caps")},
    **{name: f"odp_caps.per_transport_caps.{name}" for name in ("rc_odp_caps", "uc_odp_caps", "ud_odp_caps")},
    **{name: f"rss_caps.{name}" for name in ("max_rwq_indirection_tables", "max_rwq_indirection_table_size")},
    **{name: f"cq_moderation_caps.{name}" for name in ("max_cq_moderation_count", "max_cq_moderation_period")},
    "odp_general_caps": "odp_caps.general_caps",
    "completion_timestamp_mask": "timestamp_mask",
    "rss_supported_qpts": "rss_caps.supported_qpts",
    "max_num_tags": "tm_caps.max_num_tags",
}
VALUES = {name: value for value, name in enumerate(MEMBERS, 1000)}
CONSTANTS = [
    f"IB_USER_VERBS_CMD_FLAG_EXTENDED | IB_USER_VERBS_EX_CMD_{name[3:]}"
    if name.startswith("EX_")
    else f"IB_USER_VERBS_CMD_{name}"
    for name in Command.__members__
]
IN_C = f"""
#include <rdma/ib_user_verbs.h>
#include <stdio.h>
#include <string.h>
static struct {{
    struct ib_uverbs_cmd_hdr header;
    struct ib_uverbs_ex_cmd_hdr extended;
    struct ib_uverbs_ex_query_device body;
    char provider[16];
}} request = {{{{{CONSTANTS[2]}, 1, 38}}, {{0x1122334455, 2, 3, 7}}, {{5, 0}}, "provider's"}};
static __u32 commands[] = {{{", ".join(CONSTANTS)}}};
int main(void)
{{
    struct ib_uverbs_ex_query_device_resp reply;
    memset(&reply, 255, sizeof reply);
    reply.response_length = sizeof reply;
    {"".join(f"reply.{MEMBERS[name]} = {value};" for name, value in VALUES.items())}
    fwrite(&request, sizeof request, 1, stdout);
    fwrite(commands, sizeof commands, 1, stdout);
    fwrite(&reply, sizeof reply, 1, stdout);
}}
"""


@pytest.fixture(scope="module")
def from_c(tmp_path_factory):
    """A request, the commands' numbers and a reply."""
    program = tmp_path_factory.mktemp("uverbs") / "layout"
    subprocess.run(["cc", "-xc", "-", "-o", program], input=IN_C.encode(), check=True)
    data, end = subprocess.check_output([program]), 48 + 4 * len(Command)
    return data[:48], struct.unpack(f"{len(Command)}I", data[48:end]), data[end:]


def saying(reply, length):
    return reply[:180] + struct.pack("I", length) + reply[184:]


def test_a_request(from_c):
    sizes = {"room": 304, "provider_room": 17}
    ours = encode(Command.EX_QUERY_DEVICE, body(5), b"provider's", address=0x1122334455, reserved=7, **sizes)
    assert (ours, tuple(Command)) == from_c[:2]


def test_a_reply(from_c):
    assert kernel.parse_device(from_c[2]) == VALUES | {"response_length": len(from_c[2])}


def test_what_an_older_kernel_did_not_write_is_not_read(from_c):
    fields = kernel.parse_device(saying(from_c[2], 232))
    assert fields["device_cap_flags_ex"] == VALUES["device_cap_flags_ex"]
    assert not fields.keys() & {"rss_supported_qpts", "max_dm_size"}


def test_what_a_newer_kernel_adds_is_passed_over(from_c):
    longer = saying(from_c[2], 400).ljust(400, b"\xff")
    assert kernel.parse_device(longer) == kernel.parse_device(longer[:304]) == VALUES | {"response_length": 400}


@pytest.mark.parametrize("reply", [b"", bytes(304)])
def test_a_reply_with_no_length_is_an_error(reply):
    with pytest.raises(PyverbsRDMAError, match="has 0 bytes"):
        kernel.parse_device(reply)


def test_what_the_header_cannot_hold_is_refused():
    with pytest.raises(RangeError, match="room"):
        encode(Command.EX_QUERY_DEVICE, room=8 << 16)
    with pytest.raises(ArgumentError, match="not an extended"):
        encode(Command.QUERY_DEVICE)
    with pytest.raises(ArgumentTypeError, match="a buffer is needed"):
        encode(Command.EX_QUERY_DEVICE, provider="text")


def test_nothing_is_written_to_another_kind_of_descriptor(tmp_path):
    with open(tmp_path / "file", "wb") as file, open(os.devnull, "wb") as null:
        for fd in (file.fileno(), null.fileno(), -1):
            assert kernel.query_channel(fd) == kernel.Report(has_driver=False)
            with pytest.raises(ArgumentError, match="not the kernel's"):
                Channel(fd)
    assert (tmp_path / "file").read_bytes() == b""
