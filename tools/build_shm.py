"""Builds the software device, shm0, from the C sources in pyverbs/shm."""

from __future__ import annotations

import argparse
import os
import re
import shlex
import subprocess
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SOURCES = Path(__file__).resolve().parent.parent / "pyverbs" / "shm"
LIBRARY = "libpyverbs_shm.so"
FLAGS = [
    "-std=gnu11",
    "-D_GNU_SOURCE",
    "-O2",
    "-fPIC",
    "-pthread",
    "-fno-semantic-interposition",
    "-fno-strict-aliasing",
    "-Wall",
    "-Wextra",
    "-Wno-unused-parameter",  # the ABI fixes the parameters
]
# rdma-core names this version after the last release that changed its private interface.
PRIVATE_VERSIONS = [f"IBVERBS_PRIVATE_{release}" for release in range(34, 100)]


def build(out_dir: Path, extra_flags: Sequence[str] = ()) -> Path:
    """Builds three libraries in `out_dir`, and returns the path of the one that holds the device.

    That one has a soname of its own, so loading it never shadows the system's libibverbs. The other
    two, libibverbs.so.1 and librdmacm.so.1, are for LD_LIBRARY_PATH. They hold no code: they declare
    the symbol versions that programs ask for, and load the first.
    """
    compiler = shlex.split(os.environ.get("CC") or "cc")
    ambient = [flag for name in ("CPPFLAGS", "CFLAGS") for flag in shlex.split(os.environ.get(name, ""))]
    version_script = SOURCES / "versions.map"
    versions = re.findall(r"^(\S+) \{", version_script.read_text(), re.MULTILINE) + PRIVATE_VERSIONS
    out_dir.mkdir(parents=True, exist_ok=True)

    def cc(*arguments: str | Path) -> None:
        subprocess.run([*compiler, *FLAGS, *ambient, *extra_flags, *arguments], check=True)

    # Linked aside and then renamed, so that a program that is running keeps its own copy.
    with tempfile.TemporaryDirectory(dir=out_dir) as folder:
        work = Path(folder)

        def compile_source(source: Path) -> Path:
            target = work / f"{source.stem}.o"
            cc("-c", source, "-o", target)
            return target

        def link(name: str, script: Path, *arguments: str | Path) -> None:
            cc("-shared", f"-Wl,-soname,{name}", f"-Wl,--version-script={script}", *arguments, "-o", work / name)
            (work / name).replace(out_dir / name)

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            objects = list(pool.map(compile_source, sorted(SOURCES.glob("*.c"))))
        # Symbolic, or a loaded libibverbs would capture our inner calls; nodelete, for the thread.
        link(LIBRARY, version_script, "-Wl,-Bsymbolic,-z,nodelete", *objects)
        for name, prefix in (("libibverbs.so.1", "IBVERBS"), ("librdmacm.so.1", "RDMACM")):
            script = work / "thin.map"
            script.write_text("".join(f"{version} {{}};\n" for version in versions if version.startswith(prefix)))
            link(name, script, "-Wl,-rpath,$ORIGIN,--no-as-needed", out_dir / LIBRARY)
    return out_dir / LIBRARY


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=SOURCES / "lib", help="the folder to build into")
    parser.add_argument("flags", nargs="*", help="extra compiler flags, after --")
    options = parser.parse_args()
    print(build(options.out, options.flags))
