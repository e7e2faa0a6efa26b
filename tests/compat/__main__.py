"""Writes the snapshot of the `pyverbs` that this interpreter imports into `release/`.

Run it only with a release installed: the snapshot of a later tree would forgive all that it broke.
"""

import importlib
import inspect
import pkgutil
import re
import shutil
import tempfile
from pathlib import Path

import pyverbs
from tests.compat import RELEASE, commands, names, stored

# Without an `__all__`, but in the API reference or the manual.
DOCUMENTED = ["pyverbs.mem_alloc", "pytest_pyverbs.pair"]
OUTSIDE_ALL = [
    "pyverbs has __version__ aio",
    "pyverbs.dat.atomics has Atomic CMP_AND_SWAP FETCH_AND_ADD TABLE",
    "pyverbs.dat.atomics.Atomic has original",
    "pyverbs.dat.immediate has RDMA_WRITE_IMMED SEND_IMMED TABLE",
    "pyverbs.rdmav.deprecate.warn takes (enabled=True)",
    "pytest_pyverbs has rdma_context rdma_device rdma_pair rdma_pair_factory",
]
# No program made these itself: their constructors take private objects.
NOT_CONSTRUCTED = r"pyverbs\.((aio\.)?(Connection|Listener)|mad\.\w*Agent) takes "
RESPELT = {
    "pyverbs.enums": "pyverbs.libibverbs_enums ibv ibv",
    "pyverbs.cm_enums": "pyverbs.librdmacm_enums rdma rdma",
    "pyverbs.rdmav": "pyverbs.libibverbs_enums ibv rdmav",
    "pyverbs.rdmav.deprecate": "pyverbs.rdmav rdmav ibv",
}
# Their values are those of the headers that the package is built with, and differ between rdma-core's releases.
MOVING = r" (IBV_\w+_RESERVED|IBV_REREG_MR_FLAGS_SUPPORTED|IBV_WC_STANDARD_FLAGS|IBV_CREATE_CQ_SUP_WC_FLAGS)=\d+"


def own_names(module):
    """As the API reference chooses them."""
    return [
        name
        for name, value in vars(module).items()
        if not name.startswith("_") and not inspect.ismodule(value)
        if name.isupper() or getattr(value, "__module__", None) == module.__name__
    ]


def offered():
    found = {}
    walked = [each.name for each in pkgutil.walk_packages(pyverbs.__path__, "pyverbs.")]
    walked = [name for name in walked if not name.startswith(("pyverbs.__main__", "pyverbs.providers."))]
    order = sorted(walked, key=lambda name: ("._" in name, name in RESPELT, name))
    for module in map(importlib.import_module, ["pyverbs", *order, *DOCUMENTED]):
        if hasattr(module, "__all__") or module.__name__ in DOCUMENTED:
            found[module] = list(getattr(module, "__all__", None) or own_names(module))
    return found


def api(modules):
    lines = []
    for module in modules:
        if rule := RESPELT.get(module.__name__):
            lines.append(f"{module.__name__} respells {rule}")
            covered = set(names.Checker(lines).exported(module.__name__))
            assert covered <= set(modules[module])
            modules[module] = [name for name in modules[module] if name not in covered]
        lines += names.Describer(modules).module(module)
    return [re.sub(MOVING, r" \1=*", line) for line in lines if not re.match(NOT_CONSTRUCTED, line)] + OUTSIDE_ALL


def write(name, lines):
    (RELEASE / name).write_text("".join(f"{line}\n" for line in lines))


modules = offered()
paths = {kind: path for kind, path in names.Describer(modules).paths.items() if isinstance(kind, type)}
write("api.txt", api(modules))
write("pickles.jsonl", (stored.record(value, paths.get) for value in stored.samples(paths)))
write("arguments.txt", commands.arguments(commands.parser()))
with tempfile.TemporaryDirectory() as folder:
    write("json.txt", commands.json_keys(Path(folder)))
shutil.copy(Path(pyverbs.get_include(), "pyverbs_api.h"), RELEASE)
shutil.copy(Path(pyverbs.__path__[0], "capi.pxd"), RELEASE)
print(f"wrote the snapshot of {pyverbs.__path__[0]} in {RELEASE}")
