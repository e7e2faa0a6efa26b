"""The pytest plugin: fixtures for an RDMA device and a connected pair of QPs.

pytest imports this in every run, so it lies outside `pyverbs` and imports that only inside the fixtures.
"""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from pytest_pyverbs.pair import Pair
    from pyverbs import Context

_SOFTWARE_DEVICE = "shm0"


def pytest_addoption(parser: pytest.Parser) -> None:
    """Gives pytest `--rdma-device`, which names the device of the fixtures."""
    parser.getgroup("pyverbs").addoption(
        "--rdma-device",
        metavar="NAME",
        default=_SOFTWARE_DEVICE,
        help=f"the RDMA device of the rdma_* fixtures (default: the software device, {_SOFTWARE_DEVICE})",
    )


@pytest.fixture
def rdma_device(pytestconfig: pytest.Config) -> Iterator[str]:
    """The name of the RDMA device under test. PYVERBS_BACKEND is set to match it during the test."""
    import pyverbs

    name: str = pytestconfig.getoption("rdma_device")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYVERBS_BACKEND", "shm" if name == _SOFTWARE_DEVICE else "system")
        try:
            pyverbs.open_device(name).close()
        except pyverbs.PyverbsError as error:
            # Not a skip: a run on a broken host must not pass.
            raise pytest.fail.Exception(f"--rdma-device: {error} (see `pyverbs doctor`)", pytrace=False) from None
        yield name


@pytest.fixture
def rdma_context(rdma_device: str) -> Iterator["Context"]:
    """An open pyverbs.Context. It is closed after the test, with all that was made from it."""
    import pyverbs

    with pyverbs.open_device(rdma_device) as context:
        yield context


@pytest.fixture
def rdma_pair_factory(rdma_context: "Context") -> Callable[..., "Pair"]:
    """A function of (size=4096, **options) that connects two new QPs. The options are those of pd.create_qp()."""
    from pytest_pyverbs.pair import connected_pair

    def make(size: int = 4096, **options: Any) -> "Pair":
        return connected_pair(rdma_context, size, **options)

    return make


@pytest.fixture
def rdma_pair(rdma_pair_factory: Callable[..., "Pair"]) -> "Pair":
    """Two connected QPs, as `client, server`; each has .qp, .cq, .pd, .buffer, .mr, .remote and .wait()."""
    return rdma_pair_factory()
