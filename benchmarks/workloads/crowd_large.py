"""The operations of crowd.py, among 8,000 QPs and 100,000 MRs."""

from functools import partial

from . import crowd

workloads = partial(crowd.workloads, qps=8000, mrs=100_000)
