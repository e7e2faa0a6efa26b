"""Percentiles by nearest rank, so that each is a value that was measured."""

from collections.abc import Sequence


def percentile(ordered: Sequence[int], per_mille: int) -> int:
    rank = -(-len(ordered) * per_mille // 1000)
    return ordered[max(rank, 1) - 1]
