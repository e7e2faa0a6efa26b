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
    f"-I{SOURCES}",
    "-O2",
    "-fPIC",
    "-pthread",
    "-fno-plt",
    "-fno-semantic-interposition",
    "-fno-strict-aliasing",
    "-Wall",
    "-Wextra",
    "-Wno-unused-parameter",  # the ABI fixes the parameters
]
# rdma-core names this version after the last release that changed its private interface.
PRIVATE_VERSIONS = [f"IBVERBS_PRIVATE_{release}" for release in range(34, 100)]


def _cc(flags: Sequence[str], *arguments: str | Path) -> None:
    compiler = shlex.split(os.environ.get("CC") or "cc")
    ambient = [flag for name in ("CPPFLAGS", "CFLAGS") for flag in shlex.split(os.environ.get(name, ""))]
    subprocess.run([*compiler, *FLAGS, *ambient, *flags, *arguments], check=True)


def _compile(work: Path, flags: Sequence[str]) -> list[Path]:
    def compile_source(source: Path) -> Path:
        target = work / f"{source.parent.name}_{source.stem}.o"
        _cc(flags, "-c", source, "-o", target)
        return target

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(compile_source, sorted(SOURCES.glob("*/*.c"))))


def build_program(out_dir: Path, sources: Sequence[Path], extra_flags: Sequence[str] = ()) -> Path:
    """Builds a program, named after its first source, that holds the device and can call its inner functions."""
    program = out_dir / sources[0].stem
    out_dir.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out_dir) as folder:
        _cc(extra_flags, *sources, *_compile(Path(folder), extra_flags), "-o", program)
    return program


def build(out_dir: Path, extra_flags: Sequence[str] = ()) -> Path:
    """Builds three libraries in `out_dir`, and returns the path of the one that holds the device.

    That one has a soname of its own, so loading it never shadows the system's libibverbs. The other
    two, libibverbs.so.1 and librdmacm.so.1, are for LD_LIBRARY_PATH. They hold no code: they declare
    the symbol versions that programs ask for, and load the first.
    """
    version_script = SOURCES / "abi" / "versions.map"
    versions = re.findall(r"^(\S+) \{", version_script.read_text(), re.MULTILINE) + PRIVATE_VERSIONS
    out_dir.mkdir(parents=True, exist_ok=True)

    # Linked aside and then renamed, so that a program that is running keeps its own copy.
    with tempfile.TemporaryDirectory(dir=out_dir) as folder:
        work = Path(folder)

        def link(name: str, script: Path, *arguments: str | Path) -> None:
            options = f"-Wl,-soname,{name},--version-script={script}"
            _cc(extra_flags, "-shared", options, *arguments, "-o", work / name)
            (work / name).replace(out_dir / name)

        # Symbolic, or a loaded libibverbs would capture our inner calls; nodelete, for the thread.
        link(LIBRARY, version_script, "-Wl,-Bsymbolic,-z,nodelete", *_compile(work, extra_flags))
        for name, prefix in (("libibverbs.so.1", "IBVERBS"), ("librdmacm.so.1", "RDMACM")):
            script = work / "thin.map"
            script.write_text("".join(f"{version} {{}};\n" for version in versions if version.startswith(prefix)))
            link(name, script, "-Wl,-rpath,$ORIGIN,--no-as-needed", out_dir / LIBRARY)
    return out_dir / LIBRARY


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=SOURCES / "lib", help="the folder to build into")
    parser.add_argument("--program", type=Path, metavar="SOURCE", help="build this program with the device inside")
    parser.add_argument("flags", nargs="*", help="extra compiler flags, after --")
    options = parser.parse_args()
    if options.program:
        print(build_program(options.out, [options.program], options.flags))
    else:
        print(build(options.out, options.flags))
