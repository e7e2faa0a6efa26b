"""A real kernel's answers."""

import ctypes
import errno
import os
import re
import struct

import pytest

import pyverbs
from pyverbs import enums
from pyverbs.extensions import kernel
from pyverbs.extensions.channel import Channel, Command, body
from tests.test_docs import BLOCK, PAGES

pytestmark = pytest.mark.kernel


@pytest.mark.parametrize(
    ("room", "length", "last"),
    [
        (184, 184, "response_length"),
        (232, 232, "device_cap_flags_ex"),
        (304, 304, "xrc_odp_caps"),
        (400, 304, "xrc_odp_caps"),
    ],
)
def test_short_and_long_replies(channel, ctx, room, length, last):
    fields, attr = kernel.query_device(channel, room), ctx.query_device_ex()
    assert (fields["response_length"], list(fields)[-1]) == (length, last)
    for name in ("max_qp", "device_cap_flags", "max_mw", "max_mcast_grp", "max_srq"):
        assert fields[name] == getattr(attr.orig_attr, name)
    if room == 184:
        assert "device_cap_flags_ex" not in fields
    elif attr.device_cap_flags_ex:
        assert fields["device_cap_flags_ex"] == attr.device_cap_flags_ex
    else:  # an old provider makes only the plain query
        assert fields["device_cap_flags_ex"] & 0xFFFF_FFFF == attr.orig_attr.device_cap_flags


@pytest.mark.parametrize(
    ("command", "core", "reserved", "code"),
    [
        (Command.EX_QUERY_DEVICE, body(1 << 31), 0, errno.EINVAL),
        (Command.EX_QUERY_DEVICE, body(0, b"\1"), 0, errno.EINVAL),
        (Command.EX_QUERY_DEVICE, body(), 1, errno.EINVAL),
        (Command.EX_QUERY_DEVICE, body(0, bytes(19) + b"\1"), 0, errno.EOPNOTSUPP),
        (0x8000_00F0, body(), 0, errno.EOPNOTSUPP),
    ],
    ids=["comp_mask", "reserved field", "reserved word", "tail", "command"],
)
def test_what_the_kernel_does_not_know_it_refuses(channel, command, core, reserved, code):
    with pytest.raises(pyverbs.PyverbsRDMAError) as caught:
        channel.send(command, core, room=304, reserved=reserved)
    assert caught.value.error_code == code


def test_a_longer_body_that_ends_in_zeros_is_accepted(channel):
    reply, _ = channel.send(Command.EX_QUERY_DEVICE, body(0, bytes(20)), room=304)
    assert kernel.parse_device(reply) == kernel.query_device(channel)


def test_the_manuals_example_gets_the_providers_reply(soft_roce, device):
    (source,) = [text for page in PAGES for mark, text in BLOCK.findall(page.read_text()) if mark == "on soft-RoCE"]
    exec(source.replace("rxe0", device), found := {})
    assert 1 << found["log2_entry_size"] >= 48  # room for an ib_uverbs_wc
    assert found["size"] >= (found["entries"] + 1) << found["log2_entry_size"]


def test_the_driver_sees_the_providers_parts(soft_roce, channel):
    """Soft-RoCE takes no private data in a device query, and insists on room for its own reply to a new CQ."""
    create = Command.EX_CREATE_CQ, struct.pack("=QIIiIII", 0, 4, 0, -1, 0, 0, 0)
    for arguments, room in [((Command.EX_QUERY_DEVICE, body(), b"private"), 0), (create, 8)]:
        with pytest.raises(pyverbs.PyverbsRDMAError) as caught:
            channel.send(*arguments, room=304, provider_room=room)
        assert caught.value.error_code == errno.EINVAL
    assert any(channel.send(*create, room=304, provider_room=16)[1])


def test_nothing_is_written_once_the_context_is_closed(channel, device, tmp_path):
    with pyverbs.Context(name=device) as own:
        late, number = Channel(own.cmd_fd), own.cmd_fd
    with open(tmp_path / "file", "wb") as file:
        assert file.fileno() == number
        with pytest.raises(pyverbs.ClosedError, match="context is closed"):
            late.send(Command.EX_QUERY_DEVICE, body(), room=304)
    assert (tmp_path / "file").read_bytes() == b""


def test_the_commands_of_soft_roce(soft_roce, channel):
    lacking = {Command.EX_CREATE_FLOW, Command.EX_CREATE_WQ, Command.EX_CREATE_RWQ_IND_TBL, Command.EX_MODIFY_CQ}
    assert not any(map(channel.has, [*lacking, 0x8000_00F0]))
    assert all(map(channel.has, set(Command) - lacking - {Command.REREG_MR}))


@pytest.mark.isolated
def test_after_a_change_of_credentials_the_kernel_would_not_say(channel, ctx):
    assert ctypes.CDLL(None).prctl(8, ctypes.c_ulong(1)) == 0  # PR_SET_KEEPCAPS: a change that any user may make
    assert kernel.query_channel(ctx.cmd_fd) == kernel.Report(failure=os.strerror(errno.EACCES))
    assert Command.EX_QUERY_DEVICE in kernel.query(ctx.name).commands


def test_a_create_flag_is_refused_by_name(soft_roce, pd):
    cq = pyverbs.CQ(pd.context, 4)
    with pytest.raises(pyverbs.UnsupportedError, match="BLOCK_SELF_MCAST_LB"):
        pd.create_qp(cq, qp_type=enums.IBV_QPT_UD, create_flags=enums.IBV_QP_CREATE_BLOCK_SELF_MCAST_LB)
    assert pd.context.negotiate({"block_self_mcast_lb", "srq"}) == {"srq"}


def test_what_soft_roce_has_and_lacks(rdma_core, ctx):
    found = ctx.extensions
    later = {"qp_ex", "mw_type_1", "mw_type_2"}
    assert found >= {"srq", "multicast"} | (later if rdma_core > 28 else set())
    for name in later - found:
        assert (name, found.missing[name].lacking) == (name, "library")
    for name in ("raw_packet", "flow_steering", "wq", "xrc", "device_memory", "cq_moderation", "block_self_mcast_lb"):
        assert (name, found.missing[name].lacking) == (name, "device")
    assert found.missing["parent_domain"].lacking == "library"
    assert "unknown" not in {missing.lacking for missing in found.missing.values()}


@pytest.mark.parametrize(
    ("since", "verb", "call"),
    [
        (31, "ibv_import_device", lambda pd, qp: pyverbs.Context(cmd_fd=os.dup(pd.context.cmd_fd)).close()),
        (31, "ibv_import_pd", lambda pd, qp: pyverbs.PD(pd.context, handle=pd.handle).unimport()),
        (31, "_ece", lambda pd, qp: qp.query_ece()),
        (34, "ibv_reg_dmabuf_mr", lambda pd, qp: pyverbs.DmaBufMR(pd, 4096, 0, pd.context.cmd_fd)),
        (35, "ibv_is_fork_initialized", lambda pd, qp: pyverbs.is_fork_initialized()),
        (36, "ibv_query_qp_data_in_order", lambda pd, qp: qp.query_data_in_order(enums.IBV_WR_SEND)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_library_is_blamed_for_just_the_verbs_that_it_lacks(rdma_core, pd, since, verb, call):
    blamed = False
    try:
        call(pd, pd.create_qp(pyverbs.CQ(pd.context, 4)))
    except pyverbs.PyverbsError as error:
        blamed = getattr(error, "in_library", False)
        assert not blamed or re.search(verb, str(error))
    assert blamed == (rdma_core < since)
