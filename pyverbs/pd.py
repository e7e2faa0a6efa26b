"""Protection domains, where rdma-core's pyverbs has them."""

from pyverbs._core.verbs import PD, ParentDomain, ParentDomainContext, ParentDomainInitAttr

__all__ = ["PD", "ParentDomain", "ParentDomainContext", "ParentDomainInitAttr"]
