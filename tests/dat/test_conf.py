"""dat.conf, and adapters by name."""

import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pyverbs import dat
from pyverbs.dat import ConfEntry, ReturnSubtype, conf
from tests.dat.sides import Side, join

LINE = 'ofa-v2-ib0 u2.0 nonthreadsafe default libdaplofa.so.2 dapl.2.0 "ib0 0" ""'
ENTRY = ConfEntry("ofa-v2-ib0", "u2.0", False, True, "libdaplofa.so.2", "dapl.2.0", "ib0 0", "")


@pytest.fixture
def write(tmp_path, monkeypatch):
    def write(text):
        path = tmp_path / "dat.conf"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        monkeypatch.setenv("DAT_OVERRIDE", str(path))

    return write


def entry(name, params, api="u2.0", default="default"):
    return f'{name} {api} nonthreadsafe {default} libdaplofa.so.2 dapl.2.0 "{params}" ""\n'


@pytest.mark.parametrize(
    "text",
    [
        LINE,
        f"\ufeff{LINE}\r\n",
        f"# don't \"quote\r\r  \t\r{LINE}# trailing",
        "\t" + LINE.replace(" d", "\t \td") + " \n\n",
        LINE.replace("ofa-v2-ib0", '"ofa-v2-ib0"').replace(" u2", "\xa0u2"),
        f"# caf\xe9\n{LINE}".encode("latin-1"),
    ],
)
def test_as_people_write_it(write, text):
    write(text)
    assert dat.read_conf() == [ENTRY]


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\r\n")))
def test_any_text_can_be_quoted(text):
    quoted = text.replace("\\", "\\\\").replace('"', '\\"')
    assert conf._split(f'name "{quoted}" # comment') == ["name", text]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (LINE[:-3], "it has 7 fields"),
        (LINE.replace('"ib0 0"', "\u201cib0 0\u201d"), "straight double quotes"),
        (LINE[:-1], "quote is not closed"),
        (LINE.replace("u2.0", "2.0\x1b"), r"API version is '2.0\\x1b'"),
        (LINE.replace("nonthreadsafe", "safe"), "'safe' stands where threadsafe or nonthreadsafe"),
        (LINE.replace("default", "yes"), "'yes' stands where default or nondefault"),
        (LINE.replace("ofa-v2-ib0", '""'), "name is empty"),
        ("\0".join(LINE), "UTF-16"),
        ("x" * 5000, "longer than 4096"),
    ],
    ids=range(9),
)
def test_a_bad_line_gives_its_number_and_the_cause(write, line, cause):
    write(f"# one\r\n{LINE}\r\n{line}\r\n")
    with pytest.raises(dat.ConfError, match=f"dat.conf', line 3: .*{cause}"):
        dat.read_conf()


def test_a_file_that_is_missing_or_endless(tmp_path):
    with pytest.raises(dat.ConfError, match="No such file"):
        dat.read_conf(tmp_path / "none")
    with pytest.raises(dat.ConfError, match="limit"):
        dat.read_conf("/dev/zero")


def test_the_distributions_own_file(monkeypatch):
    monkeypatch.delenv("DAT_OVERRIDE", raising=False)
    count = subprocess.check_output(["grep", "-c", "^[a-z]", conf.conf_path()])
    assert ENTRY in dat.read_conf()
    assert len(dat.read_conf()) == int(count)


def test_an_entry_names_a_device(write, device):
    write(
        entry("mine", "none 1", "u1.2") + entry("mine", "none 1", default="nondefault") + entry("mine", f"{device} 1")
    )
    with dat.IA("mine") as ia:
        assert (ia.name, ia.query().device, ia.query().port) == ("mine", device, 1)


def test_an_entry_names_an_address(write, device, host):
    write(entry("mine", f"{host} 0"))
    client, server = Side("mine"), Side("mine")
    with client.ia, server.ia:
        assert (server.ia.context.name, server.ia.address) == (device, host)
        join(client, server, host)


def test_an_entry_names_a_network_interface(write, monkeypatch):
    monkeypatch.setenv("PYVERBS_BACKEND", "shm")
    write(entry("mine", "lo 0"))
    with dat.IA("mine") as ia:
        assert (ia.context.name, ia.address) == ("shm0", "127.0.0.1")


def test_names_that_lead_nowhere(write, monkeypatch):
    monkeypatch.setenv("PYVERBS_BACKEND", "shm")
    write(entry("old", "shm0 1", "u1.2") + entry("odd", "shm0 one") + entry("gone", "198.51.100.9 0"))
    with pytest.raises(dat.ProviderNotFoundError, match=r"has no entry 'other'.*this host has 'shm0'") as caught:
        dat.IA("other")
    assert caught.value.subtype is ReturnSubtype.NAME_NOT_REGISTERED
    for name, cause in (("old", r"API u1\.2"), ("odd", "a port or 0"), ("gone", "no interface or address")):
        with pytest.raises(dat.ProviderNotFoundError, match=cause):
            dat.IA(name)


def test_a_bad_file_does_not_hide_a_device(write):
    write("nonsense")
    with dat.IA("shm0") as ia:
        assert ia.name == "shm0"
