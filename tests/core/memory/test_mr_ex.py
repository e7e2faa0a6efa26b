"""MREx, and the buffers that a provider allocates."""

import errno
import gc
import mmap
import os
from pathlib import Path

import pytest

import pyverbs as v
from pyverbs import enums as e
from pyverbs.extensions.probes import memory_file

PAGE = mmap.PAGESIZE
OPEN = e.IBV_ACCESS_LOCAL_WRITE | e.IBV_ACCESS_REMOTE_READ


def offered(kind, *arguments, **keywords):
    try:
        return kind(*arguments, **keywords)
    except v.UnsupportedError as error:
        pytest.skip(str(error))


def is_mapped(address):
    spans = (line.split()[0].split("-") for line in Path("/proc/self/maps").read_text().splitlines())
    return any(int(start, 16) <= address < int(end, 16) for start, end in spans)


def fetch(pair, mr):
    """What a peer reads from the start of `mr`."""
    a, _ = pair
    a.qp.read(a.mr[:5], mr[:5].remote(), wait=True, timeout=30)
    return bytes(a.data[:5])


@pytest.mark.parametrize("iova", [None, 0, 1 << 40])
def test_requests_name_an_mr_by_its_iova(pd, pair, iova):
    mr = offered(v.MREx, pd, PAGE, OPEN, iova=iova)
    mr.write(b"hello")
    assert mr.remote().addr == mr[:1].addr == mr.iova == (mr.buf if iova is None else iova)
    assert is_mapped(mr.buf) and bytes(mr[:5]) == fetch(pair, mr) == b"hello"
    a, b = pair
    a.qp.write(mr[1:5], b.remote[:4], wait=True, timeout=30)
    assert fetch(pair, b.mr) == b"ello\0"


def test_inline_data_is_never_copied_from_an_iova(pd, pair):
    a, _ = pair
    mr = offered(v.MREx, pd, PAGE, OPEN, iova=1 << 40)
    with pytest.raises(v.PyverbsError):
        a.qp.post_send(v.SendWR(sg=[v.SGE(mr.iova, 8, mr.lkey)], num_sge=1, send_flags=e.IBV_SEND_INLINE))


def test_a_change_of_access_keeps_the_iova():
    with v.open_device("shm0") as ctx:
        mr = v.MREx(v.PD(ctx), PAGE, iova=PAGE)
        mr.rereg(e.IBV_REREG_MR_CHANGE_ACCESS, access=OPEN)
        assert mr.remote().addr == PAGE


def test_a_dma_buf_is_named_by_its_offset(device, pd, pair):
    if device != "shm0":
        pytest.skip(f"{device} takes no memfd for a dma-buf")
    with open(memory_file(2 * PAGE), "rb") as file:
        os.pwrite(file.fileno(), b"hello", PAGE)
        mr = v.MREx(pd, PAGE, OPEN, fd=file.fileno(), fd_offset=PAGE)
    assert mr.buf == PAGE and fetch(pair, mr) == b"hello"


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"fd": 0, "address": PAGE}, "either an address"),
        ({"fd": 0, "implicit": True}, "either an address"),
        ({"iova": 0, "implicit": True}, "either an address"),
        ({"fd_offset": 1}, "fd_offset needs fd"),
        ({"comp_mask": e.IBV_REG_MR_MASK_DMAH}, "not given"),
        ({"iova": 1}, "same offset in its page"),
        ({"iova": 2**64 - 1}, "64 bits"),
        ({"access": e.IBV_ACCESS_REMOTE_WRITE}, "IBV_ACCESS_LOCAL_WRITE"),
    ],
)
def test_a_refusal_names_its_cause(pd, keywords, cause):
    offered(v.MREx, pd, PAGE)
    with pytest.raises(v.PyverbsError, match=cause):
        v.MREx(pd, PAGE, **keywords)


REGISTER = {
    "BufMR": lambda pd, buf, length, offset: v.BufMR(pd, buf, length, OPEN, offset),
    "MREx": lambda pd, buf, length, offset: v.MREx(pd, length, OPEN, buf.addr + offset, buf=buf),
}


@pytest.mark.parametrize("register", REGISTER.values(), ids=REGISTER)
def test_parts_of_a_buf_are_registered(pd, pair, register):
    buf = offered(v.Buf, pd, 2 * PAGE)
    whole, half = offered(register, pd, buf, 0, 0), register(pd, buf, 0, PAGE)
    whole.write(b"hello", offset=PAGE)
    assert (whole.length, half.length, half.buf) == (buf.size, PAGE, buf.addr + PAGE)
    assert fetch(pair, half) == b"hello"
    for domain, length, offset in (pd, PAGE + 1, PAGE), (pd, 0, 2 * PAGE), (v.PD(pd.context), 1, 0):
        with pytest.raises(v.PyverbsRDMAError, match=r"within its|another PD") as caught:
            register(domain, buf, length, offset)
        assert caught.value.error_code == errno.EINVAL
    buf.close()
    assert whole.closed and half.closed


@pytest.mark.isolated
@pytest.mark.parametrize("closed", ["buf", "pd", "ctx"])
def test_a_view_outlives_its_buf(device, closed):
    things = {"ctx": v.open_device(device)}
    things["pd"] = v.PD(things["ctx"])
    things["buf"] = offered(v.Buf, things["pd"], 1 << 20)
    view = memoryview(v.BufMR(things["pd"], things["buf"], access=OPEN))
    things[closed].close()
    view[-5:] = b"hello"
    assert view[-5:] == b"hello"


@pytest.mark.parametrize("ending", ["close", "drop", "view", "pd"])
def test_a_buf_is_freed(pd, pair, ending):
    buf = offered(v.Buf, pd, 64 << 20)  # so large that any allocator unmaps it
    address, mr = buf.addr + buf.size // 2, v.BufMR(pd, buf, PAGE, OPEN)
    view = memoryview(mr) if ending == "view" else None
    if ending == "pd":
        pair[0].qp.recv(mr)
        pd.close()
    elif ending != "drop":
        buf.close()
    assert is_mapped(address) == (ending in ("drop", "view"))
    del buf, mr, view
    gc.collect()
    assert not is_mapped(address)


def test_ordinary_memory_has_no_dma_buf(pd):
    with pytest.raises(v.PyverbsRDMAError, match="confidential guest") as caught:
        offered(v.Buf, pd, PAGE).export_dmabuf_fd()
    assert caught.value.error_code == errno.ENODATA
