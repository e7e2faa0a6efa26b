"""PyTorch's own tensors. `make test-pytorch` installs it, and only then is this collected."""

import pytest
import torch

import pyverbs
from tests.connection.peers import deliver, in_thread
from tests.support.pairs import PATIENCE

KINDS = {
    "bfloat16": lambda count: torch.rand(count).bfloat16(),
    "float8": lambda count: torch.rand(count).to(torch.float8_e4m3fn),
    "Parameter": lambda count: torch.nn.Parameter(torch.rand(count)),
    "transposed": lambda count: torch.rand(2, count).t(),
    "slice": lambda count: torch.rand(count + 3)[3:],
}


@pytest.mark.parametrize("count", [0, 5, 50_000])
@pytest.mark.parametrize("kind", KINDS)
def test_a_tensor_arrives_in_another(ends, kind, count):
    (client, server), source, target = ends, KINDS[kind](count), KINDS[kind](count)
    sent = in_thread(client.send, source, PATIENCE)
    assert server.recv_into(target, PATIENCE) == source.nbytes
    sent.result(PATIENCE)
    assert torch.equal(source.float(), target.float())
    if count:
        target = KINDS[kind](count)
        client.write(source, server.register(target, remote_write=True).remote(), PATIENCE)
        assert torch.equal(source.float(), target.float())


def test_only_registering_forbids_a_resize(ends):
    tensor = torch.ones(4, dtype=torch.uint8)
    assert deliver(*ends, [b"head", tensor]) == b"head\1\1\1\1"
    ends[0].register(tensor.resize_(1000)).close()
    with pytest.raises(RuntimeError, match="not resizable"):
        tensor.resize_(10_000)


def test_offsets_and_lengths(ends):
    (client, server), target, batch = ends, bytearray(6), pyverbs.SendBatch(3)
    remote, offsets = server.register(target, remote_write=True).remote(), torch.arange(6).reshape(3, 2)[:, 0]
    batch.fill_writes(client.register(b"aabbcc"), remote, offsets, offsets.flip(0).int(), torch.tensor(2))
    client.qp.transfer(batch)
    client.write(b"x", remote[offsets[1] :], PATIENCE)
    assert target == b"ccxbaa"


@pytest.mark.parametrize(
    ("make", "problem"),
    [
        (lambda: torch.ones(4)[::2], "not contiguous"),
        (lambda: torch.ones(2, device="meta"), "does not give out"),
        (lambda: torch.ones(1, dtype=torch.cfloat).conj(), "conjugate"),
        (lambda: torch.ones(1, dtype=torch.cfloat).conj().imag, "negated"),
    ],
)
def test_a_tensor_whose_memory_is_not_its_values_is_refused(ends, make, problem):
    with pytest.raises(pyverbs.ArgumentError, match=problem):
        ends[0].send(make())
