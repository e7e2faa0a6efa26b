"""The --device option, and the fixtures and the marker of tests that need an RDMA device."""

import pytest

DEVICE = pytest.StashKey[str]()
NOTICE = pytest.StashKey[str]()


def pytest_addoption(parser):
    parser.addoption(
        "--device",
        metavar="NAME",
        help="the RDMA device to test (default: the first, or else shm0). "
        "Of a folder, only what uses it then runs, unless -m says otherwise",
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "device: needs an RDMA device; set by the device fixture")
    config.addinivalue_line("markers", "need(*names): as the fixture, for a whole test or one of its cases")
    config.addinivalue_line("markers", "kernel: depends on the kernel's version; worth running on each guest kernel")


def list_devices():
    import pyverbs

    return [device.name.decode() for device in pyverbs.get_device_list()]


@pytest.hookimpl(tryfirst=True)  # before -m reads the markers
def pytest_collection_modifyitems(config, items):
    for item in items:
        if "device" in getattr(item, "fixturenames", ()):
            item.add_marker("device")
    needy = [item for item in items if item.get_closest_marker("device")]
    named = config.getoption("device")
    if named is None and not needy:
        return

    names = [*list_devices(), "shm0"]
    if named is not None and named not in names:
        raise pytest.UsageError(f"--device: there is no RDMA device {named!r}; found {names}")
    config.stash[DEVICE] = named or names[0]
    config.stash[NOTICE] = f"device tests run on {config.stash[DEVICE]}"
    if named is not None and not config.getoption("markexpr"):
        kept = [item for item in items if item.get_closest_marker("device") or item.session.isinitpath(item.path)]
        config.hook.pytest_deselected(items=list(set(items) - set(kept)))
        items[:] = kept
    for item in needy:
        if wanted := [name for marker in item.iter_markers("need") for name in marker.args]:
            from tests.support import features

            if reason := features.why_not(config.stash[DEVICE], wanted):
                item.add_marker(pytest.mark.skip(reason))


def pytest_report_collectionfinish(config):
    return config.stash.get(NOTICE, [])


@pytest.fixture(scope="session")
def device(pytestconfig):
    """The name of the device under test."""
    return pytestconfig.stash[DEVICE]


@pytest.fixture
def backend(device, monkeypatch):
    """Has the device list and RDMA CM include the device, in this process and its children."""
    if device == "shm0":
        monkeypatch.setenv("PYVERBS_BACKEND", "shm")


@pytest.fixture
def ctx(device):
    import pyverbs

    with pyverbs.open_device(device) as context:
        yield context


@pytest.fixture
def pd(ctx):
    import pyverbs

    with pyverbs.PD(ctx) as domain:
        yield domain


@pytest.fixture(scope="session")
def lacks(device):
    """The reason for each extension, and each feature of features.py, that the device lacks."""
    from tests.support import features

    return features.lacking(device)


@pytest.fixture(scope="session")
def need(device, lacks):
    """need(*names) skips the test, saying why, unless the device has all those extensions and features."""
    from tests.support import features

    def need(*names):
        if reason := features.why_not(device, names):
            pytest.skip(reason)

    return need
