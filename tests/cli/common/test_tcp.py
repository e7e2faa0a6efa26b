"""`ping` and `bench` with --tcp: on the device under test, and against wrong peers on shm0."""

import contextlib
import json
import socket
import struct

import pytest

import pyverbs
from pyverbs.cli.ping import direct
from tests.cli.checks import assert_fails, finish
from tests.connection.peers import in_thread

PATIENT = "--timeout", 60
HELLO = b"pyverbs ping\1\1" + struct.pack(">II?16s", 1, 8, False, bytes(16))
JOIN = b"pyverbs ping\1\5" + struct.pack(">III", 8, 8, 8)


def frame(message, version=1):
    return b"PVCT" + struct.pack(">BH", version, len(message)) + message


@pytest.fixture
def serve(spawn):
    """serve(command, *options) starts a server, and gives its process and its port."""

    def start(command, *options):
        process = spawn(command, "--tcp", "--port", 0, *PATIENT, *options)
        return process, int(process.stderr.readline().rpartition(":")[2])

    return start


@pytest.fixture
def meet(cli, serve, device, tcp_host, need):
    """meet(command, *options) runs a client against a server, whose process is `meet.server`."""
    need("endpoints")

    def run(command, *options):
        run.server, port = serve(command, "--listen", tcp_host, "-d", device)
        return cli(command, tcp_host, "--tcp", "-p", port, "-d", device, "--json", *PATIENT, *options)

    return run


@pytest.fixture
def operations(lacks):
    return ["send", "write", "read", *["fetch_add", "compare_swap"] * ("atomics" not in lacks)]


def test_ping(meet, operations):
    result = meet("ping", "-c", 20, "-s", 5001)
    assert (result.returncode, result.stderr, finish(meet.server)[0]) == (0, "", 0)
    report = json.loads(result.stdout)
    assert (list(report["latency_us"]), report["level"], report["left_out"]) == (operations, "direct", {})


@pytest.mark.parametrize(("options", "only"), [((), None), (("--pages", 40), ["write", "read"])])
def test_bench(meet, operations, options, only):
    result = meet("bench", "-s", "7,4K", "-c", 5, "--spin", 0, *options)
    assert (result.returncode, finish(meet.server)[0]) == (0, 0), result.stderr
    assert list({row["operation"]: 0 for row in json.loads(result.stdout)["results"]}) == (only or operations)


def test_a_short_write_fails_both_sides(meet, monkeypatch):
    write = direct.DirectPath.write
    monkeypatch.setattr(direct.DirectPath, "write", lambda path, local, *rest: write(path, local[:32], *rest))
    assert_fails(meet("ping", "-c", 2, "-s", 64), "corrupt data in write 1")
    status, _, err = finish(meet.server)
    assert status == 1 and "failed: corrupt data" in err


def test_a_server_that_is_killed_is_missed_at_once(meet, monkeypatch):
    receive = direct.DirectPath.receive_data

    def kill_after(path):
        receive(path)
        meet.server.kill()
        meet.server.wait()
        return receive(path)

    monkeypatch.setattr(direct.DirectPath, "receive_data", kill_after)
    assert_fails(meet("ping"), "the server at .* closed the connection")


def test_iwarp_is_told_to_leave_it_out(run_on_null):
    source = """
        import contextlib, sys
        from pyverbs.cli import main
        null.set_provider(0x1425, iwarp=True)
        with contextlib.redirect_stderr(sys.stdout):
            print(main(["ping", "--tcp"]))
    """
    assert run_on_null(source).endswith("only RDMA CM connects; leave out --tcp\n1\n")


class TestOnTheSoftwareDevice:
    @pytest.fixture(autouse=True)
    def on_shm(self, monkeypatch):
        monkeypatch.setenv("PYVERBS_BACKEND", "shm")

    def test_both_sides_by_itself(self, cli):
        result = cli("ping", "--tcp", "-c", 2, "--retry-cnt", 3, *PATIENT)
        assert (result.returncode, result.stderr) == (0, "") and "met over TCP" in result.stdout

    @pytest.mark.parametrize(
        ("data", "words"),
        [
            (b"GET / HTTP/1.1\r\n\r\n", "is not `pyverbs ping` or `pyverbs bench` with --tcp"),
            (frame(HELLO, version=2), "speaks version 2 of --tcp"),
            (frame(b"pyverbs bench\1\1"), "is not `pyverbs ping`"),
            (frame(HELLO)[:-1], "closed the connection"),
            (frame(HELLO) + frame(JOIN[:-1]), "an endpoint that cannot be used"),
            (frame(HELLO) + frame(JOIN + bytes(pyverbs.Endpoint.SIZE)), "an endpoint that cannot be used"),
        ],
        ids=["HTTP", "a later version", "bench", "cut short", "no endpoint", "zeros for an endpoint"],
    )
    def test_a_wrong_client(self, serve, data, words):
        server, port = serve("ping", "--listen")
        with socket.create_connection(("127.0.0.1", port)) as client:
            client.sendall(data)
            with contextlib.suppress(OSError):  # it has hung up already
                client.shutdown(socket.SHUT_WR)
            status, out, err = finish(server)
        assert (status, out, err.count("\n")) == (1, "", 1) and words in err and "127.0.0.1" in err

    def test_a_silent_server_and_an_absent_one(self, cli):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            place, accepted = ("127.0.0.1", "-p", listener.getsockname()[1]), in_thread(listener.accept)
            assert_fails(cli("ping", "--tcp", *place, "--timeout", 0.5), "did not answer within 0.5 s")
            accepted.result(60)[0].close()
            assert_fails(cli("ping", "--tcp", "--listen", *place), "cannot listen on 127.0.0.1:.* in use")
        assert_fails(cli("bench", "--tcp", *place), "it refused; is `pyverbs bench --listen --tcp` running there")

    def test_ece_needs_the_cm(self, cli):
        assert_fails(cli("ping", "--tcp", "--ece"), "leave out --ece")
