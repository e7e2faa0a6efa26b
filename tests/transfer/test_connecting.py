"""Addresses, the secret, and callers who lack it."""

import contextlib
import logging
import os
import socket
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pyverbs
from pyverbs import transfer
from pyverbs.cmid import CMID, AddrInfo, ConnParam
from pyverbs.transfer import adapters, control, handshake, queues, tcp
from pyverbs.transfer.handshake import Address
from tests.transfer.sides import PATIENCE, Pair, noise


def call(engine):
    return socket.create_connection(Address.parse(engine.address)[:2], PATIENCE)


def rest_of(sock):
    data = b""
    with contextlib.suppress(ConnectionResetError):
        while part := sock.recv(4096):
            data += part
    return data


def test_the_secret_shows_nowhere(engines, caplog):
    caplog.set_level(logging.DEBUG)
    pair = Pair(engines(), engines())
    place, _, secret = pair.far.address.partition("/")
    local, remote = pair.regions(noise(8), np.zeros(8, np.uint8))
    job = pair.peer.write(local, remote, notify=b"")
    shown = [
        pair.far,
        pair.peer,
        pair.far.notification(PATIENCE),
        job,
        local,
        remote,
        pair.near.stats(),
        vars(pair.far),
    ]
    for address in f"{place}/{secret[:-1]}", f"{place}/{secret}x", f"rdma://{place}/{secret}", f"[::1]:0/{secret}":
        with pytest.raises(pyverbs.ArgumentError, match="whole of the other side's engine") as raised:
            pair.near.connect(address)
        shown.append(raised.value)
    pair.far.close()
    with pytest.raises(ConnectionRefusedError, match="still running") as raised:
        pair.near.connect(pair.far.address)
    assert secret[:8] not in repr([*shown, raised.value]) + caplog.text + remote.to_bytes().hex()
    assert pair.peer.name == place and secret != pair.near.address.partition("/")[2]


def test_an_address_as_it_is_read_from_a_file(engines):
    near, far = engines(), engines()
    assert not near.connect(f"\ufeff{far.address.upper()}\r\n", PATIENCE).closed


def test_whoever_lacks_the_secret_gets_nothing(engines, monkeypatch):
    near, far = engines(), engines()
    monkeypatch.setattr(queues.QueuePair, "__init__", lambda *_: pytest.fail("a QP was made"))
    with pytest.raises(transfer.AuthenticationError, match="another secret"):
        near.connect(far.address[:-32] + "0" * 32, PATIENCE)
    address = Address.parse(far.address)
    with call(far) as first, call(far) as second:
        response, _ = handshake.respond(address, first.recv(100))
        second.sendall(response + control.encode("open", 1, [0, 0, ""]))
        assert rest_of(second)[handshake.CHALLENGE_SIZE :] in (handshake.REFUSAL, b"")
    assert address.secret not in response and not far.peers


def test_a_listener_must_prove_the_secret_too(engines, host):
    def pretend(greeting):
        with listener.accept()[0] as sock:
            sock.sendall(greeting)
            return rest_of(sock)

    near = engines()
    with socket.create_server((host, 0)) as listener, ThreadPoolExecutor(1) as pool:
        address = f"{host}:{listener.getsockname()[1]}/{'ab' * 16}"
        for greeting, kind, words, heard in [
            (handshake.challenge() + b"x" * 32, transfer.AuthenticationError, "another secret", 53),
            (b"SSH-2.0-OpenSSH_9.2p1 Debian\r\n", transfer.ProtocolError, "no transfer engine", 0),
            (b"PVXF\2" + bytes(16), transfer.ProtocolError, "version 2", 0),
            (b"", TimeoutError, "did not answer", 0),
        ]:
            result = pool.submit(pretend, greeting)
            with pytest.raises(kind, match=words):
                near.connect(address, PATIENCE if greeting else 0.5)
            assert len(result.result(PATIENCE)) == heard
    assert not near.peers


def test_idle_strangers_hold_nobody_up(engines, monkeypatch):
    monkeypatch.setattr(tcp, "MAX_UNPROVEN", 20)
    monkeypatch.setattr(tcp, "PROOF_SECONDS", 10 * PATIENCE)
    near, far = engines(), engines()
    with contextlib.ExitStack() as stack:
        strangers = [stack.enter_context(call(far)) for _ in range(50)]
        near.connect(far.address, PATIENCE).notify(b"in")
        assert far.notification(PATIENCE).data == b"in"
        assert all(len(rest_of(sock)) <= handshake.CHALLENGE_SIZE for sock in strangers[:30])


@pytest.mark.need("cm")
def test_through_rdma_cm_only_the_caller_with_the_token_is_accepted(engines, monkeypatch):
    """As on iWARP, whatever the device."""
    connect, refused = queues.QueuePair.connect, []

    def after_a_stranger(self, answer, local_host):
        (host, port), _ = answer
        with CMID(AddrInfo(dst=host, dst_service=port), pyverbs.QPInitAttr(cap=pyverbs.QPCap(1, 1, 1, 1))) as cmid:
            try:
                cmid.connect(ConnParam(private_data=bytes(16)), timeout=PATIENCE)
            except ConnectionRefusedError:
                refused.append(port)
        connect(self, answer, local_host)

    monkeypatch.setattr(adapters, "_fabric", lambda context, port: "iWARP")
    monkeypatch.setattr(queues.QueuePair, "connect", after_a_stranger)
    pair, source, target = Pair(engines(), engines()), noise(8), np.zeros(8, np.uint8)
    pair.peer.read(*pair.regions(target, source)).wait(PATIENCE)
    assert len(refused) == 1 and (source == target).all()


def test_a_peer_that_breaks_the_protocol_is_dropped_alone(pair):
    hello = control.encode("hello", 0, ["stand-in", "00" * 8, [[0, "RoCE"]]])
    for message in [
        b"\xff\xff\xff\xff",
        (60000).to_bytes(4, "big") + b"[" * 60000,
        control.encode("done", 7, []),
        control.encode("notify", 1, ["00" * 4097, ""]),
        control.encode("close", 1, [[], 1]),
    ]:
        with call(pair.far) as sock:
            sock.sendall(handshake.respond(Address.parse(pair.far.address), sock.recv(100))[0] + hello + message)
            assert b'"done"' not in rest_of(sock)
    pair.peer.notify(b"still here").wait(PATIENCE)
    assert pair.far.notification(0).data == b"still here" and len(pair.far.peers) == 1


def test_wrong_arguments_of_an_engine(engines, host, device):
    taken = Address.parse(engines().address).port
    for arguments, options, words in [
        (["0.0.0.0"], {}, "peers cannot connect"),
        ([None], {}, "host must be str"),
        (["a\0b" * 40], {}, "Failed to listen"),
        ([host, 65536], {}, "port must be"),
        ([host, taken], {}, "choose another port"),
        ([host], {"peer_timeout": 0}, "more than 0"),
        ([host], {"devices": device}, "must be a list"),
        ([host], {"devices": [device, "absent0"]}, "Failed to find device 'absent0'"),
        ([host], {"devices": [f"{device}:one"]}, "neither a device nor a port"),
    ]:
        with pytest.raises(pyverbs.PyverbsError, match=words):
            transfer.Engine(*arguments, **options)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_is_refused_and_harms_nothing(pair):
    local, remote = pair.regions(noise(8), np.zeros(8, np.uint8))
    if not (child := os.fork()):
        refused = 0
        for attempt in (lambda: pair.peer.write(local, remote), pair.far.notification, local.remote):
            try:
                attempt()
            except pyverbs.ClosedError:
                refused += 1
        local.close(), pair.peer.close(), pair.near.close(), pair.far.close()
        os._exit(refused)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 3
    pair.peer.write(local, remote, notify=b"whole").wait(PATIENCE)
    assert pair.far.notification(0).data == b"whole"
