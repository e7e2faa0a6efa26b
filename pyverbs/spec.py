"""The layers of a flow rule, where rdma-core's pyverbs has them."""

from pyverbs._core.flow import EthSpec, Ipv4ExtSpec, Ipv6Spec, Spec, TcpUdpSpec

__all__ = ["EthSpec", "Ipv4ExtSpec", "Ipv6Spec", "Spec", "TcpUdpSpec"]
