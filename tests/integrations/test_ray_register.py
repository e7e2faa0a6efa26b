"""register(), which needs no cluster."""

import sys

import pytest
import ray.cloudpickle
import ray.experimental
from ray.experimental.rdt import util

import pyverbs
from pyverbs.integrations import ray as integration
from tests.integrations import programs


@pytest.fixture
def known(monkeypatch):
    """Ray's table of transports, without ours."""
    util.get_transport_data_type("GLOO")  # which enters Ray's own
    others = {name: info for name, info in util.transport_manager_info.items() if name != "PYVERBS"}
    monkeypatch.setattr(util, "transport_manager_info", others)
    monkeypatch.setattr(util, "transport_managers", {})
    return others


def test_no_engine_is_imported_until_it_is_used():
    source = "import sys, pyverbs.integrations.ray; print({'ray', 'torch', 'dask', 'distributed'} & {*sys.modules})"
    assert programs.run("-c", source).stdout == "set()\n"


def test_options_travel_with_the_class_and_cannot_change(known):
    for _ in range(2):
        integration.register(devices=("mlx5_7",), peer_timeout=5)
    assert b"mlx5_7" in ray.cloudpickle.dumps(known["PYVERBS"])
    with pytest.raises(pyverbs.ArgumentError, match="cannot change"):
        integration.register()


@pytest.mark.parametrize(
    "options", [{"devices": "mlx5_0"}, {"devices": []}, {"peer_timeout": 0}, {"peer_timeout": "5"}]
)
def test_bad_options_are_refused_here_and_not_in_an_actor(known, options):
    with pytest.raises(pyverbs.PyverbsUserError, match=next(iter(options))):
        integration.register(**options)
    assert "PYVERBS" not in known


def test_an_unknown_version_gets_a_warning(known, monkeypatch):
    monkeypatch.setattr(ray, "__version__", "2.610.0")
    with pytest.warns(RuntimeWarning, match=r"tested with Ray 2\.61, and this is Ray 2\.610\.0"):
        integration.register()
    assert "PYVERBS" in known


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_the_tested_version_gets_none(known):
    integration.register()
    assert "PYVERBS" in known


def test_a_version_without_the_hook_is_refused(known, monkeypatch):
    monkeypatch.setattr(ray, "__version__", "2.40.0")
    monkeypatch.delattr(ray.experimental, "register_tensor_transport")
    with pytest.raises(ImportError, match=r"this is Ray 2\.40\.0, whose hook for tensor transports is missing"):
        integration.register()


@pytest.mark.parametrize("package", ["ray", "torch"])
def test_a_missing_package_names_the_extra(known, monkeypatch, package):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(ImportError, match=r"pyverbs-ng\[ray\]"):
        integration.register()
