"""Reading a subnet: queries, discovery, routes, counters and its health."""

from pyverbs.mad.fabric.queries import Fabric, unpack_table

__all__ = ["Fabric", "unpack_table"]
