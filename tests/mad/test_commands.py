"""What `pyverbs mad` reads and writes, where no fabric is needed."""

import io
import json
import re
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from pyverbs import mad
from pyverbs.cli.common.output import printable
from pyverbs.cli.mad import export
from pyverbs.cli.mad.hextext import parse_hex
from tests.cli.checks import assert_fails
from tests.mad.simulator import program

ATTRIBUTE = mad.NodeDescription(description="cafe 12 |ab| \x1b[2J")
MAD = bytes(mad.Message.build(mad.MgmtClass.SUBNET, mad.Method.GET_RESP, ATTRIBUTE).buf.ljust(256, b"\0"))


def dump(data, line):
    rows = [(at, data[at : at + 16]) for at in range(0, len(data), 16)]
    return "\n".join(line(at, row, re.sub(rb"[^ -~]", b".", row).decode()) for at, row in rows)


SPELLINGS = {
    "plain": bytes.hex,
    "upper case, in words": lambda data: data.hex(" ", -4).upper(),
    "colons": lambda data: data.hex(":"),
    "wrapped within a byte": lambda data: re.sub("(.{33})", "\\1\r\n", data.hex()),
    "one number": lambda data: f"\t0X{data.hex()}\xa0",
    "C": lambda data: "{" + ", ".join(map(hex, data)) + "};",
    "escapes": lambda data: '"' + "".join(f"\\x{byte:02x}" for byte in data) + '"',
    "infiniband-diags": lambda data: "\n".join(data[at : at + 16].hex(" ", -2) for at in range(0, len(data), 16)),
    "with comments": lambda data: f"# from the log\r\n\r\n{data[:1].hex()}\r\n  # the rest\r\n{data[1:].hex()}",
    "xxd": lambda data: dump(data, lambda at, row, text: f"{at:08x}: {row.hex(' ', -2):39}  {text}"),
    "hexdump -C": lambda data: dump(data, lambda at, row, text: f"{at:08x}  {row.hex(' '):48}  |{text}|"),
    "Wireshark": lambda data: dump(data, lambda at, row, text: f"{at:04x}   {row.hex(' '):47}   {text}"),
    "tcpdump": lambda data: dump(data, lambda at, row, text: f"\t0x{at:04x}:  {row.hex(' ', -2)}"),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
@settings(max_examples=25)
@given(st.binary(max_size=60) | st.text("0123abc |.", max_size=60).map(str.encode))
def test_hex_in_any_spelling(spelling, rest):
    assert parse_hex(SPELLINGS[spelling](b"\1" + rest)) == b"\1" + rest


def test_a_real_dump_with_squeezed_lines():
    text = subprocess.check_output(["od", "-Ax", "-tx1z"], input=MAD).decode()
    assert "*" in text and parse_hex(text) == MAD


@given(st.binary(max_size=20), st.data())
def test_a_stray_character_is_harmless_or_its_line_is_named(rest, data):
    lines = (b"\1" + rest).hex("\n").split()
    at, stray = data.draw(st.integers(0, len(lines) - 1)), data.draw(st.sampled_from(" \t:,;gx*|"))
    lines[at] += stray
    if stray in "gx*|":
        with pytest.raises(mad.FormatError, match=f"line {at + 1}:"):
            parse_hex("\n".join(lines))
    else:
        assert parse_hex("\n".join(lines)) == b"\1" + rest


@pytest.fixture
def decode(cli, monkeypatch):
    def run(text, *options):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode("utf-8", "surrogateescape"))))
        return cli("mad", "decode", *options)

    return run


def test_decode(cli, decode):
    text = decode("\ufeff" + MAD.hex()).stdout
    assert re.search(r"method +GET_RESP\n", text) and r"description  cafe 12 |ab| \x1b[2J" in text
    assert cli("mad", "decode", *MAD.hex(" ", 8).split()).stdout == text
    parts = json.loads(cli("mad", "--json", "decode", MAD.hex()).stdout)
    assert parts["attributes"] == [{"format": "NodeDescription", "fields": ATTRIBUTE.to_dict()}]


@pytest.mark.parametrize("agent", ["00000000", "01000000", "00000002"])
def test_decode_leaves_out_the_header_of_libibumad(decode, agent):
    dumped = SPELLINGS["infiniband-diags"](bytes.fromhex(agent).ljust(64, b"\0") + MAD)
    assert decode(dumped).stdout == decode(f"send buf\n{dumped}").stdout == decode(MAD.hex()).stdout != ""


@pytest.mark.parametrize("command", ["smpquery -dd nodeinfo 2", "smpquery -ddd -D nodeinfo 0,1"])
def test_decode_reads_the_debugging_output_of_the_tools(decode, subnet, command):
    done = subnet.run(*command.split())
    request, response = json.loads(decode(done.stderr + done.stdout, "--json").stdout)["mads"]
    assert [each["header"]["fields"]["method"] for each in (request, response)] == ["GET", "GET_RESP"]
    assert response["attributes"][0]["fields"]["node_guid"] == "0x0000000000200000"
    assert "MAD 2 of 2" in decode(done.stderr).stdout


def test_decode_reads_smpdump_when_told_the_attribute(decode, subnet):
    dumped = subnet.output("smpdump", "-D", "0,1", "0x11")
    (attribute,) = json.loads(decode(dumped, "--attribute", "NodeInfo", "--json").stdout)["attributes"]
    assert attribute["fields"] == subnet.json("query", "nodeinfo", "0,1")
    assert "--attribute" in decode(dumped).stderr


def test_decode_says_what_is_missing_and_what_a_status_means(decode):
    done = decode(bytes(mad.MadHeader(base_version=1, mgmt_class=3, method=0x81, status=0x300)).hex())
    assert "no records" in done.stdout and "this has 24" in done.stderr


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("", "nothing to decode"),
        ("01 81", "takes 24 bytes"),
        ("01 8", "3 hexadecimal digits"),
        ("01\nzz\x1b", r"line 2: 'zz\\x1b' is not hexadecimal"),
        ("0x01 0x1 0x1", "write its leading zeros"),
        ("f0" + MAD.hex(), "starts with 01"),
        ("0000 01 02\n0010 03", "is a line missing"),
        ("0000000 8101 0101", "use `hexdump -C`"),
        ("\1\udc81\1\0", "not UTF-8 text"),
        pytest.param("01" * 600_000, "longer than", id="long"),
    ],
)
def test_decode_refuses(decode, text, error):
    assert_fails(decode(text), error)


@pytest.mark.parametrize(
    ("arguments", "error", "status"),
    [
        ("", "required: COMMAND", 2),
        ("query nodeinfo 1,2", "starts with 0", 2),
        ("query nodeinfo 0,256", "from 0 to 255", 2),
        ("route 1 0xc000", "from 1 to 49151", 2),
        ("sa node lid", "not FIELD=VALUE", 2),
        ("sa node colour=1", "has no field 'colour'", 1),
        ("sa node num_ports=x", "num_ports takes a number", 1),
        ("sa node lid=65536", "between 0 and 65535", 1),
        ("sa node lid=1 lid=2", "given twice", 1),
        ("sa path mtu=big", "one of MTU_256", 1),
        ("sa path dgid=12", "GID", 1),
        ("check --interval 0", "number of seconds", 2),
        ("check --threshold symbol_errors=many", "not a number", 2),
        ("check --ignore error", "no kind of finding 'error'; there are no_master_sm", 1),
        ("check --against /no/such", "cannot read /no/such: No such file", 1),
        ("check --node-name-map /", "cannot read /: Is a directory", 1),
        ("discover --json --format dot", "contradict", 1),
        ("discover -d no_such", "cannot find a port of 'no_such'", 1),
    ],
)
def test_bad_arguments(cli, arguments, error, status):
    assert_fails(cli("mad", *arguments.split()), error, status)


def test_other_commands_do_not_pay_for_mads(run_python):
    done = run_python("import sys, pyverbs.cli; print({'rich', 'pyverbs.mad'} & set(sys.modules))")
    assert done.stdout == "set()\n"


def two_nodes(description):
    nodes = [mad.Node(mad.NodeInfo(node_type="ca", node_guid=guid), ()) for guid in (1, 2)]
    for node in nodes:
        node.description, node.ports[1] = description, mad.Port(node, 1, node.guid)
    one, other = (node.ports[1] for node in nodes)
    one.peer, other.peer = other, one
    return mad.Topology(one, {node.guid: node for node in nodes})


@settings(max_examples=8)
@given(st.text('a"\\\n\x1b<&;N\u202e{', min_size=1, max_size=20))
@example('x"]; evil [label="&lt;\\N\\')
def test_a_description_cannot_break_out_of_a_file(description):
    topology = two_nodes(description)
    svg = subprocess.check_output([program("dot"), "-Tsvg"], input="\n".join(export.as_dot(topology)).encode())
    drawn = [group for group in ElementTree.fromstring(svg).iter() if group.get("class") == "node"]
    assert [group.find("{*}text").text.replace("\xa0", " ") for group in drawn] == [printable(description)] * 2

    def shape(each):
        return re.sub(r'"[^"\n]*"|generated on .*', "", "\n".join(export.as_topology(each)))

    assert shape(topology) == shape(two_nodes("plain"))
