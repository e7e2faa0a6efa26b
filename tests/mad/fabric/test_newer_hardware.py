"""What ibsim does not have, by changing its responses or its sysfs."""

import json

from tests.mad.simulator import report_of

WIDE = """
def rewrite(header, attribute, lid):
    if isinstance(attribute, mad.ClassPortInfo) and lid == 3:
        attribute.capability_mask2 = 2
    if isinstance(attribute, mad.PortCounters) and attribute.port_select == 2 and lid in (2, 3):
        attribute.symbol_errors = 65535
    if isinstance(attribute, mad.PortCountersExtended) and attribute.port_select == 2:
        attribute.symbol_errors, attribute.xmit_wait = 70000, 2**33
"""


def test_the_wide_error_counters_count_only_where_the_port_has_them(subnet):
    ports = {(p["lid"], p["port"]): p for p in json.loads(subnet.rewriting(WIDE, "counters", "--json").stdout)["ports"]}
    seen = {
        lid: (
            ports[lid, 2]["counters"]["symbol_errors"],
            ports[lid, 2]["counters"]["xmit_wait"],
            ports[lid, 2]["saturated"],
        )
        for lid in (2, 3)
    }
    assert seen == {2: (65535, 0, ["symbol_errors"]), 3: (70000, 2**33, [])}
    findings = report_of(subnet.rewriting(WIDE, "check", "--json", "--ignore", "degraded_link"))["findings"]
    assert [(each["kind"], each["near"]["name"]) for each in findings] == [
        ("saturated_counters", "s1"),
        ("errors", "s2"),
    ]


def test_a_reset_takes_in_the_wide_error_counters(simulate):
    rewrite = (
        WIDE
        + """
    if isinstance(attribute, mad.PortCountersExtended) and attribute.counter_select:
        print(lid, attribute.counter_select2, file=sys.stderr)
    """
    )
    fabric = simulate()
    assert [fabric.rewriting(rewrite, "counters", lid, 1, "--reset").stderr for lid in (2, 3)] == ["2 0\n", "3 16383\n"]


def test_an_xdr_switch_and_a_link_that_came_up_slower(subnet):
    rewrite = """
    def rewrite(header, port, lid):
        if isinstance(port, mad.PortInfo):
            port.capability_mask2 |= 0x1800 * bool(port.capability_mask)
            port.link_width_enabled = port.link_width_active = 2
            port.link_speed_ext2_active = port.link_speed_ext2_supported = port.link_speed_ext2_enabled = 1
            if header.attribute_modifier == 3:
                port.link_speed_ext2_active, port.link_speed_ext_active = 0, 8
            if header.attribute_modifier == 4:
                port.link_width_enabled, port.link_width_active = 0x13, 1
    """
    assert json.loads(subnet.rewriting(rewrite, "query", "portinfo", 2, 1, "--json").stdout)["rate"] == "4xXDR"
    findings = report_of(subnet.rewriting(rewrite, "check", "--json"))["findings"]
    assert [(each["severity"], each["near"]["port"], *each["details"].values()) for each in findings] == [
        ("error", 4, "1xXDR", "4xXDR", "training"),
        ("error", 3, "4xNDR", "4xXDR", "training"),
    ]


def test_a_port_that_never_finishes_training_is_found_and_a_disabled_one_is_not(subnet):
    rewrite = """
    def rewrite(header, port, lid):
        if isinstance(port, mad.PortInfo) and header.hop_count == 1 and header.attribute_modifier in (7, 8):
            port.physical_state = "training" if header.attribute_modifier == 7 else "disabled"
    """
    (finding,) = report_of(subnet.rewriting(rewrite, "check", "--json", "--ignore", "degraded_link"))["findings"]
    assert (finding["kind"], finding["near"]["port"], finding["far"]) == ("inactive_link", 7, None)


def test_counters_follow_a_redirect(subnet):
    rewrite = """
    def rewrite(header, attribute, lid):
        if isinstance(attribute, mad.ClassPortInfo) and lid == 6:
            header.status = mad.STATUS_REDIRECT
            attribute.redirect_lid, attribute.redirect_qp, attribute.redirect_q_key = 3, 1, mad.GSI_Q_KEY
        elif isinstance(attribute, mad.ClassPortInfo):
            attribute.capability_mask = 0
    """
    (port,) = json.loads(subnet.rewriting(rewrite, "counters", 6, 1, "--json").stdout)["ports"]
    assert "symbol_errors" in port["counters"] and "xmit_wait" not in port["counters"]


def test_subnet_management_on_a_device_of_its_own(subnet):
    """ibsim has one umad file, so it is given to each device in turn: asking the other one fails."""
    output = subnet.python("""
        import os, pathlib, shutil
        from pyverbs import mad

        mad.Fabric()
        classes = pathlib.Path(f"sys-{os.getpid()}/sys/class")
        shutil.copytree(classes / "infiniband/ibsim0", classes / "infiniband/smi1")
        (classes / "infiniband/ibsim0").rename(classes / "infiniband/mlx5_0")
        (classes / "infiniband/mlx5_0/ports/1/cap_mask").write_text("0x0050c44a")
        for name in None, "mlx5_0", "smi1":
            with mad.Fabric(name) as fabric:
                (classes / "infiniband_mad/umad0/ibdev").write_text("smi1\\n")
                nodes = len(mad.discover(fabric).nodes)
                (classes / "infiniband_mad/umad0/ibdev").write_text("mlx5_0\\n")
                print(fabric.port.device, nodes, mad.read_counters(fabric, [(6, 1)])[0].error)
        (classes / "infiniband_mad/umad0/ibdev").write_text("smi1\\n")
        with mad.register("mlx5_0", qp_type=mad.QPType.SMI) as agent:
            print(agent.device)
    """)
    assert output.splitlines() == ["mlx5_0 5 None"] * 3 + ["smi1"]


def test_counters_are_read_though_the_route_cannot_be_traced(subnet):
    rewrite = """
    def rewrite(header, attribute, lid):
        if isinstance(attribute, mad.LinearForwardingTable):
            header.status = mad.STATUS_BAD_ATTRIBUTE
    """
    ports = json.loads(subnet.rewriting(rewrite, "counters", 3, "--json").stdout)["ports"]
    assert [(port["name"], port["port"], port["peer"]) for port in ports] == [("s2", n, None) for n in range(1, 9)]
