"""The direct path, with 1,000 QPs on its CQ and 10,000 MRs in its PD."""

from functools import partial

from . import direct

workloads = partial(direct.workloads, crowded=True)
