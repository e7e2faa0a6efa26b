"""`pyverbs mad query`"""

import argparse

from pyverbs import mad
from pyverbs.cli.common.output import CommandError, print_json
from pyverbs.cli.mad.shared import fields_of, open_fabric, show_fields
from pyverbs.cli.mad.targets import Targets
from pyverbs.cli.mad.values import ATTRIBUTES, NO_TARGET
from pyverbs.mad.fabric.managers import masters
from pyverbs.mad.fabric.queries import Target
from pyverbs.mad.formats.rates import is_fdr10, may_have_fdr10


def _rate(fabric: mad.Fabric, target: Target, number: int, port: mad.PortInfo) -> str | None:
    if port.physical_state != mad.PhysicalState.LINK_UP:
        return None
    node = fabric.get(mad.NodeInfo, target)
    end = fabric.get(mad.PortInfo, target, 0) if node.node_type == mad.NodeType.SWITCH else port
    rate = mad.link_rate(port, end.capability_mask, False, end.capability_mask2)
    if rate.speed == "QDR" and may_have_fdr10(node):
        (extra,) = fabric.get_many(mad.MellanoxPortInfo, [(target, number)])
        rate = mad.link_rate(port, end.capability_mask, is_fdr10(extra), end.capability_mask2)
    return str(rate)


def _master(targets: Targets) -> mad.SMInfo:
    """The port knows where the master was when it was last configured. If that is stale, a sweep finds it."""
    fabric = targets.fabric
    if lid := fabric.port.sm_lid:
        (info,) = fabric.get_many(mad.SMInfo, [(lid, 0)])
        if isinstance(info, mad.SMInfo) and info.state == mad.SmState.MASTER:
            return info
    for info in masters(mad.subnet_managers(fabric, targets.topology)).values():
        return info
    raise CommandError("no subnet manager is master; `pyverbs mad check` says more")


def run(args: argparse.Namespace) -> None:
    layout = getattr(mad, ATTRIBUTES[args.attribute])
    with open_fabric(args) as fabric:
        targets = Targets(fabric, args)
        where = targets.route(args.target)
        wants_master = layout is mad.SMInfo and args.target is NO_TARGET
        value = _master(targets) if wants_master else fabric.get(layout, where, args.modifier)
        fields = fields_of(value, args)
        if isinstance(value, mad.PortInfo):
            fields["rate"] = _rate(fabric, where, args.modifier, value) or (None if args.json else "-")
    (print_json if args.json else show_fields)(fields)
