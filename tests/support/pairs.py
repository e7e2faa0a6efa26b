"""Two connected QPs in one process, which is what most device tests start from."""

import pytest

import pyverbs

PATIENCE = 30  # seconds; an emulated guest on a busy host can stall for many


class Side:
    """A QP with a CQ of its own, and `size` bytes (`data`, `mr`) that peers may use in every way."""

    def __init__(self, pd, size=4096, cqe=512, **qp_options):
        self.pd = pd
        self.cq = pyverbs.CQ(pd.context, cqe)
        self.qp = pd.create_qp(self.cq, **qp_options)
        self.data = bytearray(size)
        self.mr = pd.register(self.data, remote_write=True, remote_read=True, atomic=True)
        self.remote = self.mr.remote()

    def reap(self, count=1, check=True):
        """Returns exactly `count` completions."""
        found, out = [], pyverbs.Completions(1)
        while len(found) < count:
            self.cq.wait(out, PATIENCE)
            if check:
                out.check()
            found += out
        return found

    def failure(self):
        """Returns the error of the next completion, which must have failed."""
        with pytest.raises(pyverbs.CompletionError) as caught:
            self.reap()
        return caught.value


def connect(a, b, **options):
    ours, theirs = a.qp.endpoint(), b.qp.endpoint()
    a.qp.connect(theirs, **options)
    b.qp.connect(ours, **options)
    return a, b


@pytest.fixture
def pair(pd):
    """Two Sides, connected by RC."""
    return connect(Side(pd), Side(pd))
