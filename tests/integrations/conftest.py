"""These tests start Ray and Dask, so they are collected only under ./run: `make test-integrations`."""

import sys
from pathlib import Path

import pytest

OFFLINE = hasattr(sys.modules.get("sitecustomize"), "OFFLINE_SWITCHES")

collect_ignore_glob = [] if OFFLINE else [Path(__file__).resolve().with_name("test_*.py")]


@pytest.fixture(scope="session", autouse=True)
def only_loopback():
    assert OFFLINE, "Ray and Dask look outside the machine; run these tests under tests/integrations/run"
    import psutil

    assert [name for name, state in psutil.net_if_stats().items() if state.isup] == ["lo"]
