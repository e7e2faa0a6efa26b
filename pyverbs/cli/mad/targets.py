"""From what the command line calls a node to where a MAD must go. Only a name or a GUID costs a sweep."""

import argparse
import functools

from pyverbs import mad
from pyverbs.cli.common.output import CommandError
from pyverbs.cli.mad.shared import node_names, sweep
from pyverbs.cli.mad.values import Guid
from pyverbs.mad.fabric.queries import Target


class Targets:
    def __init__(self, fabric: mad.Fabric, args: argparse.Namespace) -> None:
        self.fabric, self.names = fabric, node_names(args)

    @functools.cached_property
    def topology(self) -> mad.Topology:
        return sweep(self.fabric, self.names)

    def lid(self, target: int | str) -> int:
        """Of an adapter, that of its first port that has one."""
        if not isinstance(target, Guid | str):
            return target
        ports = mad.find_ports(self.topology, target)
        if lid := next((port.lid for port in ports if port.lid), None):
            return lid
        raise CommandError(f"{ports[0].node} has no LID; is a subnet manager running?")

    def route(self, target: Target | str) -> Target:
        """A name or a GUID gives a directed route, which works without a subnet manager."""
        return mad.find_ports(self.topology, target)[0].path if isinstance(target, Guid | str) else target
