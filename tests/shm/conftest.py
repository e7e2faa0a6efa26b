import pytest

from tools.build_shm import build


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    """The device, built from the sources as they are now."""
    return build(tmp_path_factory.mktemp("shm"), ["-Werror"])
