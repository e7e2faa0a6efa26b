"""Says where the efa verbs are to be had."""

from pyverbs.providers import _not_bound

raise _not_bound(__name__)
