"""--device, tried on the null device so that the result is the same on every machine."""

import pytest

TESTS = """
    import pytest

    def test_plain(): pass

    def test_indirect(pd, device, request):
        assert request.node.get_closest_marker("device")
        print("ran on", device)

    def test_through_fixtures_alone(pd): pass
"""


@pytest.fixture
def run(pytester, run_python, null_env):
    def run(devices, *arguments):
        pytester.makepyfile(test_inner=TESTS)
        program = f"""
            import pytest
            from tests.support.null_device.hooks import NullDevice
            NullDevice().set_devices({devices})
            raise SystemExit(pytest.main(["-s", "-p", "tests.support.devices", *{arguments!r}]))
        """
        return run_python(program, env=null_env | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"})

    return run


@pytest.mark.parametrize(("arguments", "name"), [((), "null0"), (("--device=null1",), "null1")])
def test_the_first_device_or_the_named_one(run, arguments, name):
    output = run(2, "test_inner.py", *arguments).stdout
    assert f"ran on {name}" in output
    assert "3 passed" in output


def test_the_marker_follows_the_fixture(run):
    assert "2 passed, 1 deselected" in run(1, "-m", "device").stdout


def test_of_a_folder_only_what_uses_a_named_device_runs(run):
    assert "2 passed, 1 deselected" in run(1, "--device=null0").stdout
    assert "1 passed, 2 deselected" in run(1, "--device=null0", "-m", "not device").stdout


def test_without_a_device_the_tests_run_on_shm0(run):
    output = run(0).stdout
    assert "ran on shm0" in output
    assert "3 passed" in output


def test_a_missing_device_is_an_error(run):
    result = run(1, "--device=mlx5_9")
    assert result.returncode == pytest.ExitCode.USAGE_ERROR
    assert "no RDMA device 'mlx5_9'; found ['null0', 'shm0']" in result.stderr
