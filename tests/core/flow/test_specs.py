"""Flow specs and the short form of a rule, with the C compiler as the judge of their layout."""

import ipaddress
import struct
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pyverbs import ArgumentError, ArgumentTypeError, RangeError, enums
from pyverbs._core.flow import FlowAttr, pack, rule
from pyverbs.spec import EthSpec, Ipv4ExtSpec, Ipv6Spec, Spec, TcpUdpSpec

TCP, UDP = enums.IBV_FLOW_SPEC_TCP, enums.IBV_FLOW_SPEC_UDP

IN_C = r"""
#include <arpa/inet.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <string.h>
static struct {
    struct ibv_flow_attr attr;
    struct ibv_flow_spec_eth eth;
    struct ibv_flow_spec_ipv4_ext ip4;
    struct ibv_flow_spec_ipv6 ip6;
    struct ibv_flow_spec_tcp_udp udp;
} r;
#define BOTH(spec, field, v, m) spec.val.field = v; spec.mask.field = m
int main(void)
{
    r.attr.type = IBV_FLOW_ATTR_SNIFFER; r.attr.size = sizeof r; r.attr.priority = 0x102;
    r.attr.num_of_specs = 4; r.attr.port = 2; r.attr.flags = IBV_FLOW_ATTR_FLAGS_EGRESS;
    r.eth.type = IBV_FLOW_SPEC_ETH; r.eth.size = sizeof r.eth;
    memcpy(r.eth.val.dst_mac, "\1\2\3\4\5\6", 6); memset(r.eth.mask.dst_mac, 255, 6);
    memcpy(r.eth.val.src_mac, "\12\13\14\15\16\17", 6); memset(r.eth.mask.src_mac, 255, 2);
    BOTH(r.eth, ether_type, htons(0x800), 0xffff); BOTH(r.eth, vlan_tag, htons(0x123), htons(0xfff));
    r.ip4.type = IBV_FLOW_SPEC_IPV4_EXT; r.ip4.size = sizeof r.ip4;
    BOTH(r.ip4, dst_ip, inet_addr("10.1.2.0"), inet_addr("255.255.255.0"));
    BOTH(r.ip4, src_ip, inet_addr("192.0.2.7"), ~0u);
    BOTH(r.ip4, proto, 17, 255); BOTH(r.ip4, tos, 3, 15); BOTH(r.ip4, ttl, 64, 254); BOTH(r.ip4, flags, 2, 7);
    r.ip6.type = IBV_FLOW_SPEC_IPV6 | IBV_FLOW_SPEC_INNER; r.ip6.size = sizeof r.ip6;
    inet_pton(AF_INET6, "2001:db8::1", r.ip6.val.dst_ip); memset(r.ip6.mask.dst_ip, 255, 16);
    inet_pton(AF_INET6, "fe80::", r.ip6.val.src_ip); memset(r.ip6.mask.src_ip, 255, 2);
    BOTH(r.ip6, flow_label, htonl(0x12345), htonl(0xfffff));
    BOTH(r.ip6, next_hdr, 6, 255); BOTH(r.ip6, traffic_class, 8, 12); BOTH(r.ip6, hop_limit, 9, 31);
    r.udp.type = IBV_FLOW_SPEC_UDP; r.udp.size = sizeof r.udp;
    BOTH(r.udp, dst_port, htons(4791), 0xffff); BOTH(r.udp, src_port, htons(0xc000), htons(0xf000));
    return fwrite(&r, sizeof r, 1, stdout) != 1;
}
"""


def test_every_field_lies_where_c_puts_it(tmp_path):
    subprocess.run(["cc", "-xc", "-", "-o", tmp_path / "rule"], input=IN_C.encode(), check=True)
    attr = FlowAttr(4, enums.IBV_FLOW_ATTR_SNIFFER, priority=0x102, port=2, flags=enums.IBV_FLOW_ATTR_FLAGS_EGRESS)
    attr.specs.append(EthSpec("01:02:03:04:05:06", None, "a:b:c:d:e:f", "FF:FF:0:0:0:0", 0x800, None, 0x123, 0xFFF))
    attr.specs.append(Ipv4ExtSpec("10.1.2.0", "255.255.255.0", "192.0.2.7", None, 17, None, 3, 15, 64, 254, 2, 7))
    attr.specs.append(Ipv6Spec("2001:db8::1", None, "fe80::", "ffff::", 0x12345, None, 6, None, 8, 12, 9, 31, True))
    attr.specs.append(TcpUdpSpec(UDP, 4791, None, 0xC000, 0xF000))
    assert pack(attr).hex(" ", -4) == subprocess.check_output([tmp_path / "rule"]).hex(" ", -4)


@given(
    claimed=st.integers(0, 255),
    specs=st.lists(st.sampled_from([EthSpec(), Ipv4ExtSpec(), Ipv6Spec(is_inner=True), TcpUdpSpec(TCP)]), max_size=9),
)
def test_walking_the_specs_ends_at_the_end(claimed, specs):
    attr = FlowAttr(claimed)
    attr.specs.extend(specs)
    data = pack(attr)
    size, _, count = struct.unpack_from("=HHB", data, 8)
    offset = 20
    for _ in range(count):
        offset += struct.unpack_from("=H", data, offset + 4)[0]
    assert (offset, size, count) == (len(data), len(data), len(specs))


class Shrunk(Ipv6Spec):
    _SIZE = 87


@pytest.mark.parametrize(
    ("specs", "error"),
    [
        ([b"spec"], ArgumentTypeError),
        ([EthSpec.__new__(EthSpec)], ArgumentError),
        ([Shrunk()], ArgumentError),
        ([EthSpec()] * 256, ArgumentError),
    ],
)
def test_what_libibverbs_could_not_walk_is_refused(specs, error):
    attr = FlowAttr()
    attr.specs.extend(specs)
    with pytest.raises(error, match="spec"):
        pack(attr)


def test_values_and_default_masks():
    with EthSpec(dst_mac="01:02:03:04:05:A6", vlan_tag=0, ether_type_mask=3) as eth:
        assert (eth.dst_mac, eth.dst_mac_mask, eth.src_mac) == ("01:02:03:04:05:a6", "ff:ff:ff:ff:ff:ff", "")
        assert (eth.vlan_tag_mask, eth.ether_type, eth.ether_type_mask, eth.size) == (0xFFFF, 0, 3, 40)
    ip4, ip6 = Ipv4ExtSpec(src_ip="1.2.3.4"), Ipv6Spec(flow_label=5)
    assert (ip4.src_ip, ip4.src_ip_mask, ip4.dst_ip_mask) == ("1.2.3.4", "255.255.255.255", "0.0.0.0")
    assert (ip6.flow_label, ip6.flow_label_mask, ip6.dst_ip) == (5, 0xFFFFF, "::")
    assert Spec.type_to_str(0x120) == "IBV_FLOW_SPEC_INNER IBV_FLOW_SPEC_ETH"
    assert repr(TcpUdpSpec(UDP, 7, is_inner=1)) == "TcpUdpSpec(IBV_FLOW_SPEC_UDP, dst_port=7, is_inner=True)"


@pytest.mark.parametrize(
    ("record", "name", "value", "error"),
    [
        (EthSpec(dst_mac="1:2:3:4:5:6"), "dst_mac", "1:2", ArgumentError),
        (EthSpec(), "src_mac", "1:2:3:4:5:+6", ArgumentError),
        (EthSpec(), "src_mac_mask", 5, ArgumentTypeError),
        (EthSpec(vlan_tag=1), "vlan_tag", 1 << 16, RangeError),
        (Ipv4ExtSpec(), "dst_ip", "::1", ArgumentError),
        (Ipv6Spec(), "flow_label", 1 << 20, RangeError),
        (FlowAttr(), "port", -1, RangeError),
        (FlowAttr(), "priority", "1", ArgumentTypeError),
    ],
)
def test_a_bad_value_is_named_and_changes_nothing(record, name, value, error):
    before = getattr(record, name)
    with pytest.raises(error, match=name):
        setattr(record, name, value)
    assert getattr(record, name) == before


IP4, IP6 = EthSpec(ether_type=0x800), EthSpec(ether_type=0x86DD)


@pytest.mark.parametrize(
    ("match", "specs"),
    [
        ({"dst_ip": None}, [EthSpec()]),
        ({"src_mac": b"abcdef", "vlan": 5}, [EthSpec(src_mac="61-62-63-64-65-66", vlan_tag=5, vlan_tag_mask=0xFFF)]),
        ({"ether_type": 0x806}, [EthSpec(ether_type=0x806)]),
        (
            {"dst_ip": "10.0.0.0/24", "udp_dst_port": 4791},
            [IP4, Ipv4ExtSpec("10.0.0.0", "255.255.255.0", proto=17), TcpUdpSpec(UDP, 4791)],
        ),
        (
            {"src_ip": ipaddress.ip_network("fe80::/10"), "tcp_src_port": 256, "tcp_src_port_mask": 0xFF00},
            [IP6, Ipv6Spec(None, None, "fe80::", "ffc0::", next_hdr=6), TcpUdpSpec(TCP, None, None, 256, 0xFF00)],
        ),
        ({"udp_dst_port": 0}, [IP4, Ipv4ExtSpec(proto=17), TcpUdpSpec(UDP, 0)]),
        ({"ether_type": 0x86DD, "protocol": "udp"}, [IP6, Ipv6Spec(next_hdr=17)]),
        ({"ip_version": 6}, [IP6, Ipv6Spec()]),
    ],
)
def test_a_rule_implies_the_layers_below(match, specs):
    expected = FlowAttr(port=2, priority=3)
    expected.specs.extend(specs)
    assert pack(rule(2, priority=3, **match)) == pack(expected)


@pytest.mark.parametrize(
    ("match", "message"),
    [
        ({"dst_ip": "10.0.0.1", "src_ip": "::1"}, "dst_ip means IPv4 and src_ip means IPv6"),
        ({"dst_ip": "::1", "ether_type": 0x800}, "ether_type means IPv4"),
        ({"udp_dst_port": 1, "ether_type": 0x806}, "0x0806"),
        ({"udp_dst_port": 1, "tcp_src_port": 1}, "tcp_src_port and udp_dst_port"),
        ({"udp_dst_port": 1, "protocol": "tcp"}, "protocol 6"),
        ({"dst_ip": "10.0.0.5/24"}, "did you mean 10.0.0.0"),
        ({"dst_ip": "10.0.0.0/24", "dst_ip_mask": "255.0.0.0"}, "its own mask"),
        ({"dst_ip": "example"}, "IP address or network"),
        ({"dst_mac": ""}, "dst_mac is empty"),
        ({"vlan_mask": 1}, "without vlan"),
        ({"vlan": 4096}, "vlan must be between 0 and 4095"),
        ({"udp_port": 1}, "no argument 'udp_port'"),
    ],
)
def test_a_rule_that_makes_no_sense_is_refused(match, message):
    with pytest.raises((ArgumentError, ArgumentTypeError), match=message):
        rule(1, **match)
