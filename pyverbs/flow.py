"""Flow rules, where rdma-core's pyverbs has them."""

from pyverbs._core.flow import FlowAction, FlowAttr
from pyverbs._core.verbs import Flow

__all__ = ["Flow", "FlowAction", "FlowAttr"]
