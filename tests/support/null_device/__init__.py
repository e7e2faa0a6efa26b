"""A stand-in libibverbs.so.1 whose provider does nothing.

Each signaled send completes at once and moves no data. Receives never complete.
"""

import os
import re
import subprocess
from collections import defaultdict
from pathlib import Path

HERE = Path(__file__).parent
SONAME = "libibverbs.so.1"
COMPILER = os.environ.get("CC", "cc").split()


def exported_symbols() -> dict[str, list[str]]:
    """The real library's functions by version: programs linked against it need them all."""
    real = subprocess.check_output([*COMPILER, f"-print-file-name={SONAME}"], text=True).strip()
    listing = subprocess.check_output(["nm", "--dynamic", "--defined-only", real], text=True)
    versions = defaultdict(list)
    for name, version in re.findall(r"(\w+)@@(\S+)", listing):
        versions[version].append(name)
    return versions


def build(folder: Path, *, hooks: bool) -> Path:
    """Builds the library in `folder`. Without hooks it is as fast as it can be, for benchmarks."""
    versions = exported_symbols()
    script, absent, library = folder / "versions.map", folder / "absent.c", folder / SONAME
    script.write_text("".join(f"{version} {{ {'; '.join(names)}; }};\n" for version, names in versions.items()))
    # Weak, so that whatever the device does define takes their place.
    absent.write_text(
        "void null_absent(const char *name);\n"
        + "".join(
            f"__attribute__((weak)) void {name}(void) {{ null_absent(__func__); }}\n"
            for names in versions.values()
            for name in names
        )
    )
    sources = [HERE / "device.c", HERE / "queues.c", absent]
    if hooks:
        sources.append(HERE / "hooks.c")
    options = ["-O2", "-D_GNU_SOURCE", "-shared", "-fPIC", "-pthread", f"-DNULL_HOOKS={hooks:d}"]
    linking = [f"-Wl,-Bsymbolic,-soname,{SONAME},--version-script={script}", "-ldl"]
    subprocess.run([*COMPILER, *options, *sources, *linking, "-o", library], check=True)
    return library


def environment(library: Path) -> dict[str, str]:
    """This process's environment, changed so that programs load `library` as libibverbs."""
    rivals = {"LIBRDMAVERBS_DRIVER_PATH", "OPENIB_DRIVER_PATH", "PYVERBS_BACKEND"}
    env = {name: value for name, value in os.environ.items() if name not in rivals}
    folders = [str(library.parent), env.get("LD_LIBRARY_PATH")]
    env["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, folders))
    return env
