"""The text helpers. Expected values are what rdma-core's pyverbs 44 returns, except in CORRECTED."""

import sys

import pytest

from pyverbs import libibverbs_enums as e
from pyverbs._core.base import names
from pyverbs.pyverbs_error import PyverbsUserError


def raw(text):
    return int.from_bytes(bytes.fromhex(text), sys.byteorder)


AS_UPSTREAM = [
    ("qp_type_to_str", e.IBV_QPT_UD, "UD"),
    ("qp_type_to_str", e.IBV_QPT_XRC_RECV, "XRCD_RECV"),
    ("qp_type_to_str", e.IBV_QPT_DRIVER, "Driver QP"),
    ("qp_type_to_str", 5, "Unknown (5)"),
    ("qp_state_to_str", e.IBV_QPS_ERR, "Error"),
    ("mtu_to_str", e.IBV_MTU_4096, 4096),
    ("mtu_to_str", 0, 0),
    ("access_flags_to_str", e.IBV_ACCESS_LOCAL_WRITE | e.IBV_ACCESS_ON_DEMAND, "Local write On demand "),
    ("access_flags_to_str", 0, ""),
    ("mig_state_to_str", e.IBV_MIG_ARMED, "Armed"),
    ("mig_state_to_str", 3, "Unknown (3)"),
    ("rereg_error_to_str", -4, "IBV_REREG_MR_ERR_CMD"),
    ("rereg_error_to_str", 0, "Unknown error (0)"),
    ("cqe_status_to_str", e.IBV_WC_RETRY_EXC_ERR, "retry exceeded error"),
    ("cqe_status_to_str", e.IBV_WC_GENERAL_ERR, "general error"),
    ("cqe_status_to_str", -1, "Unknown CQE status"),
    ("cqe_opcode_to_str", e.IBV_WC_TSO, "TSO"),
    ("cqe_opcode_to_str", e.IBV_WC_DRIVER1, "Driver WR"),
    ("cqe_opcode_to_str", 77, "Unknown CQE opcode 77"),
    ("cqe_flags_to_str", e.IBV_WC_GRH | e.IBV_WC_TM_DATA_VALID, "GRH TM data valid "),
    ("create_wc_flags_to_str", 3, "IBV_WC_EX_WITH_BYTE_LEN IBV_WC_EX_WITH_IMM "),
    ("send_flags_to_str", 10, "IBV_SEND_SIGNALED IBV_SEND_INLINE "),
    ("translate_gid_type", e.IBV_GID_TYPE_ROCE_V2, "RoCEv2"),
    ("translate_gid_type", 3, "Unknown gid_type (3)"),
    ("translate_transport_type", e.IBV_TRANSPORT_USNIC_UDP, "USNIC UDP"),
    ("translate_transport_type", -1, "Unknown"),
    ("translate_node_type", e.IBV_NODE_RNIC, "RNIC"),
    ("translate_node_type", 0, "Unknown"),
    ("guid_format", raw("0002c903000a0b0c"), "0002:c903:000a:0b0c"),
    ("guid_to_hex", 0x0102030405060708, "102030405060708"),
    ("port_state_to_str", e.IBV_PORT_ACTIVE, "Active (4)"),
    ("port_state_to_str", 6, "Invalid state (6)"),
    ("translate_mtu", e.IBV_MTU_1024, "1024 (3)"),
    ("translate_mtu", 6, "Invalid MTU (6)"),
    ("translate_link_layer", e.IBV_LINK_LAYER_ETHERNET, "Ethernet"),
    ("translate_link_layer", 3, "Invalid link layer (3)"),
    ("translate_port_cap_flags", 1 << 16 | 2, "\n  IBV_PORT_SM\n  IBV_PORT_CM_SUP\n  "),
    ("translate_port_cap_flags2", 4, "\n  IBV_PORT_VIRT_SUP\n  "),
    ("translate_device_caps", 1 << 20, "\n  IBV_DEVICE_XRC\n  "),
    ("translate_device_caps", 0, "\n  "),
    ("phys_state_to_str", 5, "Link up (5)"),
    ("phys_state_to_str", 0, "Invalid physical state"),
    ("width_to_str", 16, "2X (16)"),
    ("width_to_str", 3, "Invalid width"),
    ("speed_to_str", 128, "100.0 Gbps (128)"),
    ("speed_to_str", 0, "0.0 Gbps (0)"),
    ("speed_to_str", 3, "Invalid speed"),
    ("translate_event_type", e.IBV_EVENT_GID_CHANGE, "IBV_EVENT_GID_CHANGE"),
    ("translate_event_type", 99, "Unknown event_type (99)"),
    ("inc_rkey", 0x1234, 0x1235),
    ("inc_rkey", 0xFFFFFFFF, 0xFFFFFF00),
]
CORRECTED = [
    ("speed_to_str", 4, "10.0 Gbps (4)"),  # QDR; upstream says 5.0
    ("width_to_str", 8, "12X (8)"),  # upstream calls it invalid
    ("qp_state_to_str", 9, "Unknown (9)"),  # upstream prints the function itself
    ("translate_event_type", 16, "IBV_EVENT_QP_LAST_WQE_REACHED"),  # upstream has a stray dot
    ("create_wc_flags_to_str", 1 << 10, "IBV_WC_EX_WITH_TM_INFO "),  # upstream leaves it out
]


@pytest.mark.parametrize(("function", "argument", "expected"), AS_UPSTREAM + CORRECTED)
def test_text(function, argument, expected):
    assert getattr(names, function)(argument) == expected


def test_flags_follow_the_order_of_the_dictionary():
    labels = {4: "c", 1: "a", 2: "b"}
    assert names.flags_to_str(13, labels) == "c a "
    assert names.str_from_flags(13, labels) == "\n  c\n  a\n  "


def test_speed_takes_both_signatures():
    assert names.speed_to_str(speed=32) == names.speed_to_str(active_speed=32, active_speed_ex=0) == "25.0 Gbps (32)"
    assert names.speed_to_str(128, 256) == "200.0 Gbps (256)"
    with pytest.raises(TypeError):
        names.speed_to_str()


def test_gid_text_round_trip():
    text = names.gid_str(raw("fe80000000000000"), raw("0102030405060708"))
    assert text == "fe80:0000:0000:0000:0102:0304:0506:0708"
    assert names.gid_str_to_array(text) == ["fe", "80", *["00"] * 6, *(f"0{n}" for n in range(1, 9))]


@pytest.mark.parametrize("text", ["", "fe80::1", "fe80:0:0:0:1:2:3:4", "0z00" + ":0000" * 7, "0000" + ":0000" * 8])
def test_malformed_gid_is_refused(text):
    with pytest.raises(PyverbsUserError, match="Invalid GID"):
        names.gid_str_to_array(text)


@pytest.mark.parametrize(("function", "too_big"), [(names.inc_rkey, 2**32), (names.guid_format, 2**64)])
def test_numbers_out_of_range_are_refused(function, too_big):
    for value, error in ((too_big, OverflowError), (-1, OverflowError), ("1", TypeError)):
        with pytest.raises(error):
            function(value)
