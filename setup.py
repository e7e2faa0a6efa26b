"""Builds the extension, and the constants, from the RDMA headers of this machine."""

import os
import runpy
import shlex
import shutil
import subprocess
import sysconfig
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.command.build_py import build_py

ROOT = Path(__file__).parent
CORE = "pyverbs._core.verbs"
CONNECTION = Path("pyverbs/connection/datapath")
TUNING = [] if "-O" in os.getenv("CFLAGS", "") else ["-O2", "-g0"]  # CFLAGS=-O0 builds three times as fast
FLAGS = [*TUNING, "-fwrapv", "-fvisibility=hidden", "-fno-plt"]

# What is needed, a program that compiles only if it is there, and its apt and dnf packages.
NEEDS = [
    ("a C compiler", "#include <stdlib.h>", "build-essential", "gcc"),
    ("<infiniband/verbs.h>", "#include <infiniband/verbs.h>", "libibverbs-dev", "rdma-core-devel"),
    ("<rdma/rdma_cma.h>", "#include <rdma/rdma_cma.h>", "librdmacm-dev", "rdma-core-devel"),
    (
        "the headers of rdma-core 34 or later",
        "#include <infiniband/verbs.h>\nint n = sizeof(((struct ibv_device_attr_ex *)0)->phys_port_cnt_ex);",
        "libibverbs-dev",
        "rdma-core-devel",
    ),
]


def compiles(program: str) -> bool:
    command = shlex.split(" ".join([os.environ.get("CC", "cc"), os.getenv("CPPFLAGS", ""), os.getenv("CFLAGS", "")]))
    if not shutil.which(command[0]):
        return False
    result = subprocess.run([*command, "-fsyntax-only", "-xc", "-"], input=program.encode(), capture_output=True)
    return result.returncode == 0


def prepare() -> None:
    """Stops with the package to install if a header is missing; else writes the constants."""
    for what, program, apt, dnf in NEEDS:
        if not compiles(program):
            packages = " ".join(dict.fromkeys([apt, "libibverbs-dev", "librdmacm-dev"]))
            raise SystemExit(
                f"error: building pyverbs needs {what}. Install it with\n"
                f"  apt install {packages}    (Debian, Ubuntu)\n"
                f"  dnf install {' '.join(dict.fromkeys([dnf, 'rdma-core-devel']))}    (Fedora, RHEL)"
            )
    for tool in ("constants", "rdmav_stubs"):
        runpy.run_path(str(ROOT / f"tools/{tool}.py"))["generate"](ROOT / "pyverbs")


class BuildPy(build_py):
    def run(self) -> None:
        prepare()
        super().run()
        if not self.editable_mode:
            runpy.run_path(str(ROOT / "tools/docstrings.py"))["generate"](
                ROOT / "pyverbs", Path(self.build_lib, "pyverbs")
            )


class BuildExt(build_ext):
    def run(self) -> None:
        prepare()
        super().run()
        in_place = self.inplace or self.editable_mode
        package = (ROOT if in_place else Path(self.build_lib)) / "pyverbs"
        runpy.run_path(str(ROOT / "tools/build_shm.py"))["build"](package / "shm/lib")

    def build_extension(self, extension: Extension) -> None:
        # Late, so that an sdist lists the .pyx and holds no generated C.
        directives = {"linetrace": "CYTHON_TRACE" in os.getenv("CFLAGS", "")}  # for tools/coverage.sh
        (translated,) = cythonize(
            [extension], build_dir="build/cython", include_path=["include", "."], compiler_directives=directives
        )
        extension.sources = translated.sources
        if extension.name == CORE and sysconfig.get_config_var("Py_GIL_DISABLED"):
            serialise = runpy.run_path(str(ROOT / "tools/serialise.py"))["serialise"]
            extension.sources = [str(serialise(Path(source))) for source in translated.sources]
        super().build_extension(extension)


setup(
    cmdclass={"build_py": BuildPy, "build_ext": BuildExt},
    ext_modules=[
        Extension(
            CORE,
            ["pyverbs/_core/verbs.pyx"],
            include_dirs=["pyverbs/_core", "pyverbs/include"],
            # Tracebacks are cached by line number, and only the C line is unique among the included files.
            define_macros=[("CYTHON_CLINE_IN_TRACEBACK", "1")],
            depends=sorted(
                str(path) for path in Path("pyverbs").rglob("*.h") if not {"shm", "connection"} & {*path.parts}
            ),
            libraries=["dl", "pthread"],
            extra_compile_args=[*FLAGS, "-fmacro-prefix-map=build/cython/pyverbs/_core/="],
        ),
        Extension(
            "pyverbs.connection.datapath.native",
            [f"{CONNECTION}/native.pyx", *sorted(map(str, CONNECTION.glob("*.c")))],
            include_dirs=[str(CONNECTION), "pyverbs/include"],
            define_macros=[("CYTHON_CLINE_IN_TRACEBACK", "1")],
            depends=sorted(map(str, [*CONNECTION.glob("*.h"), *Path("pyverbs/include").glob("*.h")])),
            libraries=["pthread"],
            # libc copies a frame faster than the `rep movs` that GCC would put in its place.
            extra_compile_args=[*FLAGS, "-fno-builtin-mempcpy"],
        ),
    ],
)
