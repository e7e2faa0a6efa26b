"""Runs rdma-core's own pyverbs tests, from where Debian's python3-pyverbs puts them, on the interpreter's `pyverbs`.

    PYVERBS_BACKEND=shm python tests/compat/upstream.py shm0 127.0.0.1 [--gid 1] [FILE...]

It is a script that needs only the standard library, because that suite's package is named `tests` as ours is, and
so that Debian's Python can run it on Debian's pyverbs. Two things differ from the suite's own runner: vendors' names
that `pyverbs` lacks are placeholders, and the IP address is given, as a software device has none in sysfs.
"""

import argparse
import collections
import gzip
import importlib
import importlib.abc
import importlib.util
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import traceback
import unittest
from pathlib import Path

SUITE = Path("/usr/share/doc/rdma-core/tests")
VENDOR = re.compile(r"mlx5|efa|cuda")
VENDOR_MODULES = ("efa.efadv", "efa.efa_enums", "mlx5.mlx5_enums", "mlx5.mlx5dv")


def files(vendor=False):
    """The names of the test files, such as test_qp: the vendors', or else the others."""
    names = {path.name.partition(".")[0] for path in SUITE.glob("test_*.py*")}
    return sorted(name for name in names if bool(VENDOR.search(name)) == vendor)


def run(device, address, names=(), *, gid=1, python=sys.executable, prefix=(), env=None):
    """Gives {test: ("pass" | "fail" | "skip", why)}. `prefix` is a command to run the interpreter under."""
    assert files(), f"{SUITE} is empty; run `tools/packages.sh test`"
    with tempfile.NamedTemporaryFile() as report:
        options = [device, address, *names, f"--gid={gid}", f"--json={report.name}"]
        done = subprocess.run([*prefix, python, "-B", __file__, *options], env=env, capture_output=True, text=True)
        text = report.read()
    assert text, done.stdout + done.stderr
    return {test: (outcome, why) for test, outcome, why in json.loads(text)}


def _placeholder(name):
    if name.startswith("__"):
        raise AttributeError(name)
    return type(name, (), {})


class _Importer(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Imports the suite where it lies, gzipped or not, and an empty module for each that `is_placeholder`."""

    def __init__(self, is_placeholder):
        self.is_placeholder = is_placeholder

    def find_spec(self, name, path, target=None):
        if name in ("tests", "args_parser") or name.startswith("tests.") or self.is_placeholder(name):
            return importlib.util.spec_from_loader(name, self, is_package=True)
        return None

    def exec_module(self, module):
        if self.is_placeholder(module.__name__):
            module.__getattr__ = _placeholder
        elif module.__name__ != "tests":  # whose __init__ would import every file
            plain = SUITE / f"{module.__name__.removeprefix('tests.')}.py"
            source = plain.read_bytes() if plain.exists() else gzip.decompress(Path(f"{plain}.gz").read_bytes())
            exec(compile(source, plain, "exec"), vars(module))


def _load(args):
    vendor = any(map(VENDOR.search, args.files))
    for name in VENDOR_MODULES if vendor else ():
        importlib.import_module(f"pyverbs.providers.{name}").__getattr__ = _placeholder

    def is_placeholder(name):
        if name.startswith("tests."):
            return not vendor and bool(VENDOR.search(name))
        return name.startswith(("pyverbs.providers", "pyverbs.dma_util"))

    # Behind the real finders, vendors' modules that exist are used.
    sys.meta_path.insert(0, _Importer(lambda name: is_placeholder(name) and (not vendor or name.startswith("tests"))))
    sys.meta_path.append(_Importer(is_placeholder))
    sys.argv[1:] = ["--dev", args.device, "--gid", str(args.gid)]
    importlib.import_module("args_parser").parser.parse_args()
    importlib.import_module("tests.utils")  # first: it and the vendors' bases import each other

    def add_address(case, device, port, index):
        case.args.append([device, port, index, args.address, "02:00:00:00:00:01"])

    importlib.import_module("tests.base").RDMATestCase._get_ip_mac = add_address


def _run_file(name, log):
    for case in unittest.defaultTestLoader.loadTestsFromModule(importlib.import_module(f"tests.{name}")):
        for test in case:
            result = test.run()
            found = [("fail", why) for _, why in result.errors + result.failures]
            found += [("skip", why) for _, why in result.skipped] + [("pass", "")]
            print(json.dumps([test.id().removeprefix("tests."), *found[0]]), file=log, flush=True)


def _run_forked(name, seconds):
    with tempfile.TemporaryFile("a+") as log:
        if not (child := os.fork()):
            try:
                signal.alarm(seconds)
                _run_file(name, log)
                os._exit(0)
            except BaseException:
                traceback.print_exc()
                os._exit(1)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        log.seek(0)
        return [*map(json.loads, log), *[[name, "fail", f"the file ended with status {status}"]] * bool(status)]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("device")
    parser.add_argument("address")
    parser.add_argument("files", nargs="*", default=files(), help="such as test_qp (default: all but the vendors')")
    parser.add_argument("--gid", type=int, default=1)
    parser.add_argument("--timeout", type=int, default=240, help="seconds a file")
    parser.add_argument("--json", type=Path, help="a file for every result")
    args = parser.parse_args()
    del sys.path[0]  # this folder
    _load(args)
    rows = [row for name in args.files for row in _run_forked(name, args.timeout)]
    if args.json:
        args.json.write_text(json.dumps(rows))
    for test, outcome, why in rows:
        if outcome != "pass":
            print(outcome, test, why)
    counts = collections.Counter(outcome for _, outcome, _ in rows)
    print(f"{counts['pass']} pass, {counts['fail']} fail, {counts['skip']} skip")
    return bool(counts["fail"] or not counts["pass"])


if __name__ == "__main__":
    sys.exit(main())
