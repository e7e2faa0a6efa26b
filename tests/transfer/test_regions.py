"""What can be registered, its byte form, and what is refused before a byte moves."""

import array
import mmap
import pickle
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pyverbs
from fuzz import transfer as fuzzer
from pyverbs import transfer
from pyverbs.pages import Pages, PageTransfer, advance_all
from pyverbs.transfer import RemoteRegion
from tests.support.tensors import Tensor
from tests.transfer.sides import PATIENCE, noise, offer

# Version 1, as stored: bfloat16 of shape (4, 8) and an empty array, on two devices.
STORED = bytes.fromhex(
    "540100000000000000000000000000000000010200000002000108020000000262666c6f61743136000000000000000400000000000000"
    "080000000000000010000000000000000200000000000010000000000700000000000010000000000805010000000175696e7438000000"
    "00000000000000000000000001a4de840f"
)


def test_any_dtype_and_order_moves_whole(pair):
    dtypes = ["?", "f2", ">i4", "c16", "M8[s]", "U3", [(f"field{n}", "u2") for n in range(40)]]
    source = [noise(6, 5, np.dtype(dtype).itemsize).view(dtype)[..., 0] for dtype in dtypes]
    source += [noise(4, 5, 6).transpose(2, 0, 1), np.asfortranarray(noise(3, 7)), np.array(2.5), np.zeros((0, 3))]
    target = [np.zeros_like(one) for one in source]
    local, remote = pair.regions(source, target)
    pair.peer.write(local, remote).wait(PATIENCE)
    assert [one.tobytes() for one in target] == [one.tobytes() for one in source]
    assert remote.layouts == local.layouts and remote.layouts[7] == ("uint8", (6, 4, 5), (1, 30, 6), 1)


def test_buffers_and_tensors_meet_arrays_of_their_dtype(pair):
    values = np.arange(6, dtype=np.float32).reshape(2, 3)
    source = [b"read-only", array.array("d", [1, 2]), Tensor(values), Tensor(values.T)]
    target = [np.zeros(9, np.uint8), np.zeros(2), np.zeros_like(values), np.zeros_like(values.T)]
    pair.peer.write(*pair.regions(source, target)).wait(PATIENCE)
    assert target[0].tobytes() == b"read-only" and list(target[1]) == [1, 2]
    assert (target[2] == values).all() and (target[3] == values.T).all()


def test_a_page_past_4_gib(connected_qp):
    """The remote array is said to begin 5 GiB before the one page of it that exists."""
    qp, source, target, page = connected_qp, noise(4096), mmap.mmap(-1, 4096), 5 << 18
    real = qp.pd.register(target, remote_write=True).remote()
    remote = pyverbs.RemoteBuffer(real.addr - (5 << 30), (5 << 30) + 4096, real.rkey)
    moving = PageTransfer(qp, Pages((4096,), [0], [page], 1, page + 1), (qp.pd.register(source),), (remote,))
    assert moving.wait(PATIENCE) and target[:] == source.tobytes()


def test_torch(pair):
    torch = pytest.importorskip("torch", reason="PyTorch is not installed")
    dtypes = [torch.bfloat16, torch.float8_e4m3fn, torch.complex64, torch.float32]
    source = [torch.from_numpy(noise(6, 16)).view(dtype) for dtype in dtypes]
    source[-1] = torch.nn.Parameter(source[-1][1:])
    target = [*(torch.zeros_like(one) for one in source[:-1]), np.zeros((5, 4), np.float32)]
    local, remote = pair.regions(source, target)
    pair.peer.write(local, remote, pages=torch.tensor([4, 1]), remote_pages=torch.tensor([0, 2]).int()).wait(PATIENCE)
    for sent, came in zip(source, map(torch.as_tensor, target), strict=True):
        assert torch.equal(came.view(torch.uint8)[[0, 2]], sent.detach().view(torch.uint8)[[4, 1]])
    model, copy = (torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.BatchNorm1d(4)) for _ in range(2))
    pair.peer.write(*pair.regions(*(list(one.state_dict().values()) for one in (model, copy)))).wait(PATIENCE)
    assert all(map(torch.equal, model.state_dict().values(), copy.state_dict().values()))
    for wrong in source[0][:, ::2], source[2].conj(), torch.zeros(3).to_sparse(), torch.zeros(3, device="meta"):
        with pytest.raises(pyverbs.ArgumentError):
            pair.near.register(wrong)


def test_neither_torch_nor_numpy_nor_cuda_is_loaded(run_python, host):
    program = f"""
        import sys
        from pyverbs import transfer
        transfer.Engine({host!r}).register(bytearray(8)).remote()
        print({{"torch", "numpy"}} & set(sys.modules), "libcuda" in open("/proc/self/maps").read())
    """
    result = run_python(program)
    assert (result.returncode, result.stdout, result.stderr) == (0, "set() False\n", "")


def test_what_cannot_be_registered(engines):
    engine = engines()
    for wrong, access, words in [
        (np.zeros((4, 4))[:, ::2], {}, "not contiguous"),
        (np.zeros(4)[::-1], {}, "not contiguous"),
        (np.ndarray(3, "u2", bytearray(9), strides=3), {}, "gaps"),
        (np.array([None]), {}, "Python objects"),
        ({"weight": np.zeros(3)}, {}, r"list\(it.values\(\)\)"),
        ([[np.zeros(3)]], {}, "a list of those; not list"),
        ([b""] * 65537, {}, "65536 arrays at most"),
        ([np.zeros(3), b"fixed"], {"remote_write": True}, "read-only"),
    ]:
        with pytest.raises(pyverbs.PyverbsUserError, match=words):
            engine.register(wrong, **access)


def test_a_wrong_job_is_refused_before_any_byte_moves(pair):
    targets = []

    def theirs(*shape, dtype=np.uint8, order="C", **access):
        targets.append(np.zeros(shape, dtype, order))
        return offer(pair.far, targets[-1], **access)[1]

    def ours(*shape, order="C"):
        return pair.near.register(noise(*shape).copy(order))

    local, remote, write, read = ours(4, 8), theirs(6, 8), pair.peer.write, pair.peer.read
    one = {"pages": [0]}
    for call, arguments, options, kind, words in [
        (write, (local, remote), {}, transfer.LayoutError, r"shape \(4, 8\).* here .* shape \(6, 8\)"),
        (write, (local, theirs(4, 8, dtype=np.int8)), one, transfer.LayoutError, "'uint8'.*'int8'"),
        (write, (local, theirs(4, 2, 4)), one, transfer.LayoutError, "only the first axis may differ"),
        (write, (local, theirs(4, 8, order="F")), {}, transfer.LayoutError, r"strides \(1, 4\)"),
        (write, (ours(4, 8, order="F"), theirs(4, 8, order="F")), one, transfer.LayoutError, "has no pages"),
        (write, (pair.near.register([noise(4, 8)] * 2), remote), one, transfer.LayoutError, "2 arrays"),
        (write, (local, remote), {"pages": [0, 4]}, IndexError, r"pages\[1\] is 4, and that side has 4"),
        (write, (local, remote), {"pages": [0, 1], "remote_pages": np.array([0, 6])}, IndexError, r"remote_pages\[1\]"),
        (write, (local, remote), {"pages": np.array([0, -1])}, ValueError, r"pages\[1\] is negative"),
        (write, (local, remote), {"pages": [0, -1]}, ValueError, "pages"),
        (write, (local, remote), {"pages": [0, 1], "remote_pages": [0]}, ValueError, "one of each"),
        (write, (local, remote), {"pages": np.ones(4, bool)}, TypeError, "mask"),
        (write, (local, remote), {"pages": [True, False]}, TypeError, "mask"),
        (write, (local, remote), {"pages": np.zeros(2)}, TypeError, "integers"),
        (write, (local, remote), {"pages": 1}, TypeError, "a list"),
        (write, (local, remote), {"pages": range(1 << 40)}, ValueError, "more than 4194304"),
        (write, (local, remote), {**one, "notify": "text"}, TypeError, "encode"),
        (write, (local, remote), {**one, "notify": bytes(4097)}, ValueError, "limit is 4096"),
        (write, (local, theirs(4, 8, remote_read=True)), {}, ValueError, "remote_write=True"),
        (read, (local, theirs(4, 8, remote_write=True)), {}, ValueError, "remote_read=True"),
        (read, (pair.near.register(b"fixed"), theirs(5)), {}, ValueError, "read-only"),
        (write, (local, local.remote()), {}, ValueError, "use the peer that offered it"),
        (write, (pair.far.register(noise(6, 8)), remote), {}, ValueError, "another engine"),
        (write, (noise(6, 8), remote), {}, TypeError, r"engine.register\(\)"),
        (write, (local, remote.to_bytes()), {}, TypeError, r"from_bytes\(\)"),
    ]:
        with pytest.raises(kind, match=words) as raised:
            call(*arguments, **options)
        assert isinstance(raised.value, pyverbs.PyverbsError)
    pair.peer.notify(b"after").wait(PATIENCE)
    assert not any(target.any() for target in targets) and pair.near.stats()["requests"] == 0


def test_the_stored_form_of_a_remote_region():
    region = RemoteRegion.from_bytes(STORED)
    assert region.layouts == (("bfloat16", (4, 8), (16, 2), 2), ("uint8", (0,), (1,), 1))
    assert (region.remote_write, region.remote_read, region.nbytes) == (True, False, 64)
    assert region.to_bytes() == STORED and pickle.loads(pickle.dumps(region)) == region
    for data, words in [
        (b"", "not the bytes"),
        (STORED[:-1], "cut short or damaged"),
        (STORED + b"\n", "cut short or damaged"),
        (STORED[:40] + b"\xff" + STORED[41:], "cut short or damaged"),
        (b"T\2" + STORED[2:], "version 2"),
        (STORED + bytes(16 << 20), "16777216 long at most"),
    ]:
        with pytest.raises(pyverbs.ArgumentError, match=words):
            RemoteRegion.from_bytes(data)


@given(st.sampled_from(fuzzer.SEEDS), st.lists(st.tuples(st.integers(0, 200), st.binary(max_size=2)), max_size=3))
def test_damaged_input_is_refused_or_read_exactly(data, changes):
    for at, new in changes:
        data = data[: at % len(data)] + new + data[at % len(data) + 1 :]
    fuzzer.check(data)


def test_any_range_of_a_page_list(connected_qp):
    """A share may begin and end in the middle of a page."""
    qp, source = connected_qp, [noise(9, 5), noise(9, 0), noise(9, 3, seed=1)]
    target = [np.zeros_like(one) for one in source]
    mrs = tuple(qp.pd.register(one) if one.size else None for one in source)
    remotes = tuple(qp.pd.register(one, remote_write=True).remote() if one.size else None for one in target)

    @given(st.permutations(range(9)), st.integers(0, 9), st.integers(0, 72), st.integers(0, 72))
    def check(slots, count, start, stop):
        slots, (start, stop) = slots[:count], sorted(min(at, 8 * count) for at in (start, stop))
        for one in target:
            one[:] = 0
        moving = PageTransfer(qp, Pages((5, 0, 3), range(count), slots, 9, 9), mrs, remotes, False, start, stop)
        assert moving.wait(PATIENCE) and moving.drained and moving.position == stop
        sent, came = (
            b"".join(one[rows].tobytes() for one in side) for side, rows in ((source, slice(count)), (target, slots))
        )
        assert came == bytes(start) + sent[start:stop] + bytes(len(sent) - stop)
        assert sum(map(np.count_nonzero, target)) == stop - start

    check()


def test_the_compiled_calls_refuse_nonsense(connected_qp):
    qp = connected_qp
    mr = qp.pd.register(bytearray(16), remote_write=True)
    pages = Pages((8,), [0], [1], 2, 2)
    calls = {
        Pages: [(8,), [0], [1], 2, 2],
        PageTransfer: [qp, pages, (mr,), (mr.remote(),), False, 0, 8],
        advance_all: [(), bytearray(1), 0],
    }
    for call, good in calls.items():
        for at in [at for at, value in enumerate(good) if value is not False]:
            for wrong in object(), -1, (None,), (sys.maxsize,), "":
                with pytest.raises(pyverbs.PyverbsUserError):
                    call(*good[:at], wrong, *good[at + 1 :])
    with pytest.raises(pyverbs.BoundsError, match="too few"):
        PageTransfer(qp, Pages((8,), [0], [2], 2, 3), (mr,), (mr.remote(),))
    moving = PageTransfer(qp, pages, (mr,), (mr.remote(),))
    mr.close()
    assert moving.wait(0) and moving.at_fault and not moving.drained
    with pytest.raises(pyverbs.PyverbsRDMAError, match="MR is closed"):
        moving.check()
