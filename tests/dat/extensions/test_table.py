"""What is validated at open and at each call, and how an outsider's table gets in."""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from pyverbs import dat, enums
from pyverbs.dat import EventNumber, HandleType, ReturnSubtype, ReturnType
from tests.dat.sides import join
from tests.support.pairs import PATIENCE

ROOT = Path(__file__).parents[3]
ECHO = dat.Operation("echo", HandleType.PZ, lambda pz, *args: (pz, args))
TABLE = dat.Extension("echo", (2, 3), [ECHO])


def test_at_open_an_extension_that_nobody_registered(device):
    with pytest.raises(dat.ExtensionMissingError, match=r"'echo' is not among.*install its package") as caught:
        dat.IA(device, require=["echo"])
    assert caught.value.type is ReturnType.MODEL_NOT_SUPPORTED


@pytest.mark.parametrize(
    ("wanted", "subtype"),
    [((1, 0), "MAJOR_NOT_FOUND"), ((3, 0), "MAJOR_NOT_FOUND"), ((2, 4), "MINOR_NOT_FOUND")],
)
def test_at_open_an_incompatible_version(device, register, wanted, subtype):
    register(TABLE)
    with pytest.raises(dat.ExtensionVersionError, match=r"at version 2\.3") as caught:
        dat.IA(device, require={"echo": wanted})
    assert caught.value.subtype is ReturnSubtype[subtype]


@pytest.mark.parametrize("wanted", [None, (2, 0), (2, 3)])
def test_a_compatible_version_is_called(device, register, wanted):
    register(TABLE)
    with dat.IA(device, require={"echo": wanted}) as ia:
        pz = dat.PZ(ia)
        assert ia.query().extensions["echo"] == (2, 3)
        assert dat.extension_op(pz, ECHO, 1, "two") == (pz, (1, "two"))


def test_a_device_without_atomics_does_not_offer_them(run_on_null):
    output = run_on_null("""
        from pyverbs import dat
        print(sorted(dat.IA("null0", require=["atomics"]).provider.versions))
        null.set_atomics(False)
        try:
            dat.IA("null0", require=["atomics"])
        except dat.ExtensionMissingError as error:
            print(error)
        ia = dat.IA("null0", require=["immediate"])
        evd = dat.EVD(ia, 8)
        try:
            dat.EP(dat.PZ(ia), evd, evd, evd).post_fetch_and_add(1, None, None)
        except dat.UnknownOperationError as error:
            print(error)
    """)
    with_them, at_open, at_call = output.splitlines()
    assert with_them == "['atomics', 'immediate']"
    assert "the device null0 does not support it" in at_open
    assert "'fetch_and_add' is in no extension of 'null0'" in at_call


def test_at_a_call_the_handle_must_be_alive_and_of_the_right_kind(device, register):
    register(TABLE)
    with dat.IA(device) as ia:
        with pytest.raises(dat.InvalidHandleError, match="type PZ, not IA") as caught:
            dat.extension_op(ia, ECHO)
        assert caught.value.subtype is ReturnSubtype.INVALID_HANDLE_PZ
        with pytest.raises(dat.InvalidHandleError, match="not PD"):
            dat.extension_op(dat.PZ(ia).pd, ECHO)
        pz = dat.PZ(ia)
    with pytest.raises(dat.InvalidHandleError, match="PZ is closed"):
        dat.extension_op(pz, ECHO)


def test_at_a_call_the_operation_must_be_of_that_provider(ia, device, register):
    register(TABLE)
    with pytest.raises(dat.UnknownOperationError, match="before the adapter is opened") as caught:
        dat.extension_op(dat.PZ(ia), ECHO)
    assert caught.value.code == 0xBFFF0000
    with dat.IA(device) as later:
        lookalike = dat.Operation("echo", HandleType.PZ, ECHO.function)
        with pytest.raises(dat.UnknownOperationError):
            dat.extension_op(dat.PZ(later), lookalike)
        for op in (0, "echo", []):
            with pytest.raises(dat.InvalidParameterError, match="must be an Operation"):
                dat.extension_op(dat.PZ(later), op)


@pytest.mark.need("immediate")
def test_the_built_in_tables_are_as_removable_as_any(make_side, device_address):
    client = make_side()
    dat.unregister_extension("immediate")
    try:
        server = make_side()
    finally:
        dat.register_extension(dat.immediate.TABLE)
    join(client, server, device_address)
    with pytest.raises(dat.UnknownOperationError):
        server.ep.post_send_immed(server.lmr, 1)
    server.ep.post_recv(server.lmr)
    client.ep.post_send_immed(client.lmr[:1], 1)
    assert server.received().event_number is EventNumber.DTO_COMPLETION_EVENT


def test_bad_tables(register):
    register(TABLE)
    with pytest.raises(dat.AlreadyRegisteredError):
        dat.register_extension(dat.Extension("echo", (1, 0), []))
    for make in (
        lambda: dat.Extension("", (1, 0), []),
        lambda: dat.Extension("x", 1.0, []),
        lambda: dat.Extension("x", (1, 0), [print]),
        lambda: dat.Extension("x", (1, 0), [], supported=True),
        lambda: dat.Operation("x", dat.EP, print),
        lambda: dat.register_extension("x"),
        lambda: dat.IA("shm0", require="echo"),
    ):
        with pytest.raises(dat.InvalidParameterError):
            make()


def test_an_outsider_posts_a_request_of_its_own(register, make_side, device_address):
    class Tick(dat.ExtensionEvent, dat.Request):
        type = operation = 1000

        def start(self, qp, local, remote, wr_id, flags):
            qp.write(b"tick", remote, wr_id=wr_id, inline=True)

        def finish(self, wc):
            self.opcode = wc.opcode
            return self

    tick = dat.Operation("tick", HandleType.EP, lambda ep, remote, cookie: ep.post(Tick(), [], remote, cookie))
    register(dat.Extension("ticks", (1, 0), [tick]))
    client, server = make_side(), make_side()
    join(client, server, device_address)
    dat.extension_op(client.ep, tick, server.lmr.remote(), "mine")
    event = client.done()
    assert (event.event_number, event.type, event.cookie) == (EventNumber.EXTENSION_EVENT, 1000, "mine")
    assert (event.opcode, server.memory[:4]) == (enums.IBV_WC_RDMA_WRITE, b"tick")


def test_a_hook_that_raises_is_reported_and_loses_no_event(register, make_side, device_address):
    register(dat.Extension("clumsy", (1, 0), [], on_receive=lambda event, wc: 1 / 0))
    client, server = make_side(), make_side()
    join(client, server, device_address)
    server.ep.post_recv(server.lmr, "kept")
    client.ep.post_send(client.lmr[:5])
    event = server.received()
    assert (event.cookie, event.transferred_length) == ("kept", 5)
    assert "ZeroDivisionError" in server.ia.async_evd.wait(PATIENCE).reason


def test_the_manuals_extension_is_installed_as_a_separate_package(tmp_path, run_python):
    page = (ROOT / "docs/guide/dat-extensions.md").read_text()
    project, site = tmp_path / "project", tmp_path / "site"
    project.mkdir()
    (project / "pyproject.toml").write_text(re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1])
    (project / "dat_counters.py").write_text(re.search(r"```python\n(# dat_counters.py.*?)```", page, re.DOTALL)[1])
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check"]
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", *offline, "--target", site, project], check=True)
    broken = site / "broken-1.dist-info"
    broken.mkdir()
    (broken / "METADATA").write_text("Metadata-Version: 2.1\nName: broken\nVersion: 1\n")
    (broken / "entry_points.txt").write_text("[pyverbs.dat.extensions]\nbroken = no_such_module:TABLE\n")

    program = textwrap.dedent("""
        import sys
        from pyverbs import dat
        from tests.dat.sides import Side, join

        assert "dat_counters" not in sys.modules
        dat.IA("shm0", require={"counters": (1, 0)})
        from dat_counters import query_counters

        client, server = Side("shm0"), Side("shm0")
        join(client, server, "127.0.0.1")
        for size in (5, 7):
            server.ep.post_recv(server.lmr)
            client.ep.post_send_immed(client.lmr[:size], size)
            assert server.received().immediate == size
        print(query_counters(server.ep, reset=True), query_counters(server.ep))
        dat.IA("shm0", require=["broken"])
    """)
    result = run_python(program, env={**os.environ, "PYTHONPATH": str(site)})
    assert result.stdout == "{'messages': 2, 'bytes': 12} {}\n", result.stderr
    assert "UserWarning: the DAT extension 'broken' is left out" in result.stderr
    assert re.search("ExtensionMissingError.*no_such_module", result.stderr.splitlines()[-1])
