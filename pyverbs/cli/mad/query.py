"""`pyverbs mad query`"""

import argparse

from pyverbs import mad
from pyverbs.cli.common.output import print_json
from pyverbs.cli.mad.shared import fields_of, open_fabric, show_fields
from pyverbs.cli.mad.values import ATTRIBUTES
from pyverbs.mad.fabric.queries import Target
from pyverbs.mad.formats.rates import is_fdr10, may_have_fdr10


def _rate(fabric: mad.Fabric, target: Target, number: int, port: mad.PortInfo) -> str | None:
    if port.physical_state != mad.PhysicalState.LINK_UP:
        return None
    node = fabric.get(mad.NodeInfo, target)
    end = fabric.get(mad.PortInfo, target, 0) if node.node_type == mad.NodeType.SWITCH else port
    rate = mad.link_rate(port, end.capability_mask)
    if rate.speed == "QDR" and may_have_fdr10(node):
        (extra,) = fabric.get_many(mad.MellanoxPortInfo, [(target, number)])
        rate = mad.link_rate(port, end.capability_mask, is_fdr10(extra))
    return str(rate)


def run(args: argparse.Namespace) -> None:
    with open_fabric(args) as fabric:
        value = fabric.get(getattr(mad, ATTRIBUTES[args.attribute]), args.target, args.modifier)
        fields = fields_of(value, args)
        if isinstance(value, mad.PortInfo):
            fields["rate"] = _rate(fabric, args.target, args.modifier, value) or (None if args.json else "-")
    (print_json if args.json else show_fields)(fields)
