"""Flow rules: what a packet must look like, and the bytes that tell libibverbs so."""

from pyverbs._core.flow.attr import FlowAction, FlowAttr, pack
from pyverbs._core.flow.layers import EthSpec, Ipv4ExtSpec, Ipv6Spec, Spec, TcpUdpSpec
from pyverbs._core.flow.steering import rule

__all__ = ["EthSpec", "FlowAction", "FlowAttr", "Ipv4ExtSpec", "Ipv6Spec", "Spec", "TcpUdpSpec", "pack", "rule"]
