"""Reading a subnet: queries, discovery, routes and counters."""

from pyverbs.mad.fabric.queries import Fabric, unpack_table

__all__ = ["Fabric", "unpack_table"]
