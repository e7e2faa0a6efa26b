"""Says where the mlx5 verbs are to be had."""

from pyverbs.providers import _not_bound

raise _not_bound(__name__)
