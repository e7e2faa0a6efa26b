"""The tensor transport, in one real cluster. Each actor takes seconds to import PyTorch, so the tests share two."""

import concurrent.futures
import contextlib
import dataclasses
import gc
import os
import signal
import time

import pytest
import ray
import ray.experimental.collective  # or two threads of Ray's race to import it when an actor dies
import torch
from ray.experimental import set_target_for_ref
from ray.experimental.rdt.util import get_tensor_transport_manager

import pyverbs.integrations.ray
from pyverbs import PeerLostError, PyverbsError, transfer
from tests.integrations import programs

pyverbs.integrations.ray.register()


@ray.remote
class Actor:
    def __init__(self):
        self.kept = {}

    @ray.method(tensor_transport="pyverbs")
    def make(self, function):
        return function(self.kept)

    def call(self, function, *arguments):
        return function(self.kept, *arguments)


def call(actor, function, *arguments):
    return ray.get(actor.call.remote(function, *arguments), timeout=60)


def transport():
    return get_tensor_transport_manager("PYVERBS")


def registered(kept):
    """The regions that peers can read: their ids and sizes."""
    offered = transport()._start().engine._registry.offered
    return {id: region.geometry.sizes[0] for id, region in offered.copy().items()}


def objects_on_offer(kept):
    return len(transport()._offered)


def objects_that_ray_holds(kept):
    return ray._private.worker.global_worker.rdt_manager.rdt_store.get_num_objects()


def bytes_read(kept):
    return transport()._start().engine.stats()["bytes"]


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def metadata_of(ref):
    return ray._private.worker.global_worker.rdt_manager.wait_for_tensor_transport_metadata(ref.hex(), 30)


@pytest.fixture(scope="module")
def cluster():
    yield ray.init(num_cpus=1, object_store_memory=100 << 20)
    ray.shutdown()


@pytest.fixture(scope="module")
def actors(cluster):
    return Actor.remote(), Actor.remote()


@pytest.fixture
def sender(actors):
    """With its table of leases registered, and nothing else."""
    ray.get(actors[0].make.remote(lambda kept: kept.clear() or torch.ones(1)), timeout=120)
    gc.collect(1)
    until(lambda: not call(actors[0], objects_on_offer) and len(call(actors[0], registered)) == 1)
    return actors[0]


@pytest.fixture
def receiver(actors):
    return actors[1]


def assortment(kept=None):
    square = torch.arange(1 << 20, dtype=torch.float32).reshape(1024, 1024)
    dtypes = torch.bool, torch.int8, torch.bfloat16, torch.float8_e4m3fn, torch.float64, torch.complex64
    return {
        "views": [square, square.T, square[5:9], square[:, 3], square[7, 7], square[0].expand(3, 1024)],
        "types": tuple(torch.arange(7).to(dtype) for dtype in dtypes),
        "lazy": {"conjugate": torch.tensor([1 + 2j]).conj(), "negated": torch.tensor([1 + 2j]).conj().imag},
        "empty": torch.zeros(0, 3),
        "parameter": torch.nn.Parameter(torch.ones(3)),
        "result": torch.ones(3, requires_grad=True) * 2,
        "number": 17,
    }


def check_assortment(kept, got):
    torch.testing.assert_close(got, assortment(), rtol=0, atol=0)
    return type(got["parameter"])


def test_nested_tensors_go_from_actor_to_actor_by_rdma(sender, receiver):
    before = call(receiver, bytes_read)
    assert call(receiver, check_assortment, sender.make.remote(assortment)) is torch.nn.Parameter
    assert call(receiver, bytes_read) - before > 8 << 20


def test_get_put_and_the_senders_own_use(sender, receiver):
    ref = sender.make.remote(assortment)
    check_assortment(None, ray.get(ref, timeout=60))
    assert call(sender, check_assortment, ref)
    assert call(receiver, lambda kept, refs: check_assortment(kept, ray.get(refs[0])), [ref])
    assert call(receiver, check_assortment, ray.put(assortment(), _tensor_transport="pyverbs"))


@pytest.mark.parametrize("result", [None, [], torch.zeros(0)], ids=repr)
def test_a_result_with_no_bytes(sender, receiver, result):
    assert call(receiver, lambda kept, got: repr(got), sender.make.remote(lambda kept: result)) == repr(result)


def test_get_into_the_callers_own_tensors(sender):
    ref = sender.make.remote(lambda kept: [torch.ones(2, 3), torch.zeros(0)])
    memory = torch.zeros(4, 3)
    targets = [memory[1:3], torch.zeros(0)]
    set_target_for_ref(ref, targets)
    assert ray.get(ref, timeout=60)[0] is targets[0]
    assert memory.sum(1).tolist() == [0, 3, 3, 0]
    memory.resize_(1000)  # which a registration of its own storage would forbid


def test_weights_are_registered_once_and_released_when_freed(sender, receiver):
    def step(kept):
        weights = kept.setdefault("weights", torch.zeros(1000))
        weights += 1
        return weights.detach(), weights[int(weights[0]) :]  # new objects, and another slice each time

    seen = []
    for number in 1, 2, 3:
        assert call(receiver, lambda kept, got: int(got[1].sum()), sender.make.remote(step)) == number * (1000 - number)
        until(lambda: not call(sender, objects_on_offer))
        seen.append(call(sender, registered))
    assert seen[0] == seen[1] == seen[2] and list(seen[0].values())[1:] == [4000]
    call(sender, dict.clear)
    assert len(call(sender, registered)) == 1


def test_a_tensor_that_only_ray_holds_lasts_as_long_as_its_reference(sender):
    ref = sender.make.remote(lambda kept: torch.full((1000, 2), 7).T)
    assert ray.get(ref, timeout=60).sum() == ray.get(ref, timeout=60).sum() == 14_000
    assert len(call(sender, registered)) == 2
    del ref
    until(lambda: len(call(sender, registered)) == 1)


def test_registered_memory_cannot_be_resized_and_is_followed_when_replaced(sender):
    assert ray.get(sender.make.remote(lambda kept: kept.setdefault("x", torch.ones(1000))), timeout=60).sum() == 1000
    with pytest.raises(RuntimeError, match="not resizable"):
        call(sender, lambda kept: kept["x"].untyped_storage().resize_(0))
    assert ray.get(sender.make.remote(lambda kept: kept["x"].share_memory_().add_(1)), timeout=60).sum() == 2000
    assert len(call(sender, registered)) == 2


@pytest.mark.parametrize("keep", [False, True], ids=["memory freed", "memory still registered"])
def test_stale_metadata_is_refused_and_reads_nothing(sender, keep):
    ref = sender.make.remote(lambda kept: kept.setdefault("x", torch.ones(1000)) if keep else torch.ones(1000))
    stale, target = metadata_of(ref), torch.zeros(1000)
    assert transport().recv_multiple_tensors("old", stale, None)[0].sum() == 1000
    del ref
    until(lambda: not call(sender, objects_on_offer))
    newer = sender.make.remote(lambda kept: torch.full((1000,), 2.0))  # it takes over the slot of the lease
    assert metadata_of(newer).offer.lease.slot == stale.offer.lease.slot
    with pytest.raises(transfer.RevokedError, match="has freed the object old"):
        transport().recv_multiple_tensors("old", stale, None, [target])
    assert not target.any()
    assert ray.get(newer, timeout=60).sum() == 2000


@pytest.mark.parametrize("still_registered", [0, 1, 2])
def test_an_object_that_is_freed_during_the_read_is_refused(sender, monkeypatch, still_registered):
    def make(kept):
        tensors = [torch.ones(500), torch.ones(500)]
        kept["x"] = tensors[:still_registered]
        return tensors

    refs = [sender.make.remote(make)]
    metadata, read = metadata_of(refs[0]), transfer.Peer.read

    def free_and_read(peer, local, remote):
        if local.nbytes == 4000:
            refs.clear()
            until(lambda: not call(sender, objects_on_offer) and len(call(sender, registered)) == 1 + still_registered)
        return read(peer, local, remote)

    monkeypatch.setattr(transfer.Peer, "read", free_and_read)
    with pytest.raises(transfer.RevokedError):
        transport().recv_multiple_tensors("racing", metadata, None)
    assert ray.get(sender.make.remote(lambda kept: torch.ones(5)), timeout=60).sum() == 5


def test_a_later_version_is_refused(sender):
    metadata = metadata_of(_ref := sender.make.remote(lambda kept: torch.ones(1)))
    with pytest.raises(transfer.ProtocolError, match="the sender has version 2"):
        transport().recv_multiple_tensors("later", dataclasses.replace(metadata, version=2), None)


def test_the_secret_is_not_shown(sender):
    metadata = metadata_of(_ref := sender.make.remote(lambda kept: torch.ones(1)))
    assert metadata.offer.address.partition("/")[2] not in repr(metadata)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda kept: torch.eye(3).to_sparse(), "sparse"),
        (lambda kept: torch.empty(3, device="meta"), "on meta cannot be reached"),
        (lambda kept: list(torch.zeros(65537)), "65536 tensors at most"),
    ],
    ids=["sparse", "meta", "too many"],
)
def test_what_cannot_be_sent_is_named_and_not_kept(sender, receiver, make, cause):
    ref = sender.make.remote(make)
    with pytest.raises(PyverbsError, match=cause):
        ray.get(ref, timeout=60)
    with pytest.raises(PyverbsError, match=cause):
        call(receiver, lambda kept, got: None, ref)
    del ref
    gc.collect()
    call(receiver, lambda kept: gc.collect())  # Ray leaves the reference in a cycle with the exception
    until(lambda: not call(sender, objects_that_ray_holds))


@contextlib.contextmanager
def stopped(actor):
    pid = call(actor, lambda kept: os.getpid())
    os.kill(pid, signal.SIGSTOP)
    try:
        yield pid
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGCONT)


def test_get_keeps_its_timeout_and_nothing_lands_afterwards(sender):
    ref, targets = sender.make.remote(lambda kept: [torch.ones(1000)]), [torch.zeros(1000)]
    ray.get(ref, timeout=60)
    set_target_for_ref(ref, targets)
    with stopped(sender), pytest.raises(ray.exceptions.GetTimeoutError):
        ray.get(ref, timeout=0.3)
    call(sender, len)
    assert not targets[0].any()
    assert ray.get(ref, timeout=60)[0].sum() == 1000


def test_ray_can_abort_one_transfer(sender):
    ref = sender.make.remote(lambda kept: torch.ones(1000))
    ray.get(ref, timeout=60)
    with concurrent.futures.ThreadPoolExecutor() as pool:
        with stopped(sender):
            first, second = (pool.submit(transport().recv_multiple_tensors, id, metadata_of(ref), None) for id in "12")
            until(lambda: len(transport()._jobs) == 2)
            transport().abort_transport("1", None)
        assert isinstance(first.exception(60), transfer.CancelledError)
        assert second.result(60)[0].sum() == 1000


def test_a_killed_actor_gives_errors_and_its_peers_live_on(sender, receiver):
    def total(kept, got):
        return int(got.sum())

    victim = Actor.remote()
    ref = victim.make.remote(lambda kept: torch.ones(1000))
    assert ray.get(receiver.call.remote(total, ref), timeout=120) == 1000
    theirs = sender.make.remote(lambda kept: torch.ones(5))
    assert call(victim, total, theirs) == 5
    with stopped(victim) as pid:
        unread = victim.call.remote(total, theirs)
        under_way = receiver.call.remote(total, ref)
        assert not ray.wait([under_way], timeout=0.3)[0]
        os.kill(pid, signal.SIGKILL)
    with pytest.raises(PeerLostError, match="its process has ended"):
        ray.get(under_way, timeout=60)
    with pytest.raises(ConnectionError):
        call(receiver, total, ref)
    with pytest.raises(ConnectionError):
        ray.get(ref, timeout=60)
    with pytest.raises(ray.exceptions.RayActorError):
        ray.get(unread, timeout=60)
    assert call(receiver, total, theirs) == 5


@pytest.fixture
def in_cluster(cluster):
    return os.environ | {"RAY_ADDRESS": cluster.address_info["gcs_address"]}


def test_the_example(in_cluster):
    lines = programs.run(programs.EXAMPLES / "ray_weights.py", env=in_cluster).stdout.splitlines()
    outputs = [float(line.split()[-1]) for line in lines if "2 rollouts agree with the trainer" in line]
    assert len(outputs) == 3 and outputs == sorted(set(outputs))


def test_the_manuals_program(in_cluster):
    (source,) = programs.blocks("ray.md")
    assert "1000000.0" in programs.run("-c", source, env=in_cluster).stdout
