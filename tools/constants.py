"""Writes pyverbs/libibverbs_enums.py and pyverbs/librdmacm_enums.py from the installed C headers.

The preprocessor's output supplies the names and the compiler the values. The values are read back from an object
file, so nothing is linked or run and a cross compiler works too.
"""

import os
import re
import runpy
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

INCLUDES = """\
#include <stdint.h>
#include <infiniband/verbs.h>
#include <infiniband/tm_types.h>
#include <rdma/rdma_cma.h>
"""
MODULE_HEADERS = {
    "libibverbs_enums": ("infiniband/verbs.h", "infiniband/verbs_api.h", "infiniband/tm_types.h"),
    "librdmacm_enums": ("rdma/rdma_cma.h",),
}
PRINTED_BY_NAME = ("ibv_wc_status", "ibv_wc_opcode")
# What Context.query_gid_type returns; libibverbs declares it only in a header that is not installed.
GID_TYPE_SYSFS = {"IBV_GID_TYPE_SYSFS_IB_ROCE_V1": 0, "IBV_GID_TYPE_SYSFS_ROCE_V2": 1}
# rdma-core's pyverbs spells these macros with a leading underscore.
UNDERSCORED_MACROS = ("IBV_ADVISE_MR_", "IBV_ALLOCATOR_", "IBV_DEVICE_")

_INTEGER_TYPE = re.compile(r"(?:un)?signed|char|short|int|long|u?int(?:\d+|ptr)_t|__[us]\d+|size_t")
_INTEGER_LITERAL = re.compile(r"(?:0[xX][0-9a-fA-F]+|0[bB][01]+|\d+)[uUlL]*")
_POINTER_CAST = re.compile(r"\(\s*void\s*\*\s*\)")
_ENUM = re.compile(r"\benum\s+(?:__attribute__\s*\(\(.*?\)\)\s*)?(\w*)\s*(?::[\w\s]+)?\{([^{}]*)\}")
_LATER = runpy.run_path(str(Path(__file__).with_name("later_constants.py")))
_MARKER = b"<pyverbs constants>"

_PREAMBLE = '''\
"""The constants of {headers}.

Generated at build time by tools/constants.py; do not edit.
"""

from enum import IntEnum
from typing import TYPE_CHECKING, Final


class _PrintsNumber(IntEnum):
    # IntEnum prints this way by itself only from Python 3.11.
    def __str__(self) -> str:
        return int.__repr__(self)

    def __format__(self, spec: str) -> str:
        return format(int(self), spec)
'''
_PRINTS_NAME = """

class _PrintsName(IntEnum):
    def __str__(self) -> str:
        return self.name

    def __format__(self, spec: str) -> str:
        wants_number = spec.endswith(tuple("bcdeEfFgGnoxX%"))
        return format(int(self) if wants_number else self.name, spec)
"""
_ON_FIRST_USE = """
    # Building every enum would take most of the time of `import pyverbs`, so each waits until it is used.
    _TAGS = {name: tag for tag, (_, members) in _ENUMS.items() for name in (tag, *members)}

    def __getattr__(name):
        if name not in _TAGS:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        tag = _TAGS[name]
        base, members = _ENUMS[tag]
        # Of two threads that race here, both keep the class of the first.
        constants = globals().setdefault(tag, base(tag, members, module=__name__))
        globals().update(constants.__members__)
        return globals()[name]

    def __dir__():
        return sorted({*globals(), *_TAGS})
"""


class CompilerError(RuntimeError):
    """The C compiler is missing, or refused the headers."""


@dataclass
class Header:
    """The names that one header declares."""

    enums: list[tuple[str, list[str]]] = field(default_factory=list)  # the tag is "" if anonymous
    macros: dict[str, str] = field(default_factory=dict)


def _compile(source: str, *options: str) -> str:
    compiler = shlex.split(os.environ.get("CC") or sysconfig.get_config_var("CC") or "cc")
    flags = shlex.split(os.environ.get("CPPFLAGS", "")) + shlex.split(os.environ.get("CFLAGS", ""))
    command = [*compiler, *flags, "-w", *options, "-x", "c", "-"]
    try:
        done = subprocess.run(command, input=source, capture_output=True, text=True, errors="replace", check=False)
    except OSError as error:
        raise CompilerError(f"cannot run the C compiler {compiler[0]!r}: {error.strerror}; set $CC") from None
    if done.returncode:
        raise CompilerError(
            f"cannot read the RDMA headers with `{shlex.join(command)}`:\n{done.stderr}\n"
            "They come with `apt install libibverbs-dev librdmacm-dev` or `dnf install rdma-core-devel`."
        )
    return done.stdout


def _enumerators(body: str) -> list[str]:
    removed = 1
    while removed:  # a comma inside parentheses separates nothing
        body, removed = re.subn(r"\([^()]*\)", " ", body)
    return re.findall(r"(?:^|,)\s*([A-Za-z_]\w*)", body)


def _parse(preprocessed: str) -> dict[str, Header]:
    """Sorts the enums and object-like macros in the output of `cc -E -dD` by the path of their header."""
    headers: dict[str, Header] = {}
    code: dict[str, list[str]] = {}
    path = ""
    for line in preprocessed.splitlines():
        if marker := re.match(r'# \d+ "(.*)"', line):
            path = marker[1]
            headers.setdefault(path, Header())
        elif macro := re.match(r"#define (\w+) (.*)", line):
            headers[path].macros[macro[1]] = macro[2].strip()
        elif line.startswith("#undef "):
            for header in headers.values():
                header.macros.pop(line.split()[1], None)
        elif not line.startswith("#"):
            code.setdefault(path, []).append(line)
    for path, lines in code.items():
        headers[path].enums = [(tag, _enumerators(body)) for tag, body in _ENUM.findall(" ".join(lines))]
    return headers


def _is_integer(name: str, macros: dict[str, str], enumerators: set[str], outer: tuple[str, ...] = ()) -> bool:
    """Whether a name expands to nothing but integer literals, enumerators, casts and operators."""
    if name in enumerators or _INTEGER_LITERAL.fullmatch(name):
        return True
    body = _POINTER_CAST.sub("", macros.get(name, ""))
    if name in outer or not re.fullmatch(r"[\w\s()<>|&^~+\-*/%]+", body):
        return False
    operands = [word for word in re.findall(r"\w+", body) if not _INTEGER_TYPE.fullmatch(word)]
    return bool(operands) and all(_is_integer(word, macros, enumerators, (*outer, name)) for word in operands)


def _evaluate(expressions: dict[str, str]) -> dict[str, int]:
    """Has the compiler lay out each value after a marker: a sign byte, then eight bytes, lowest first."""
    source = [
        INCLUDES,
        "#define BYTE(x, n) (unsigned char)((unsigned long long)(x) >> 8 * n)",
        "#define VALUE(x) (x) < 0, " + ", ".join(f"BYTE(x, {n})" for n in range(8)),
        "const unsigned char constants[] = {" + "".join(f"{byte}," for byte in _MARKER),
        *(f"VALUE({expression})," for expression in expressions.values()),
        "};\n",
    ]
    with tempfile.TemporaryDirectory() as scratch:
        target = Path(scratch, "constants.o")
        _compile("\n".join(source), "-fno-lto", "-c", "-o", str(target))
        _, found, table = target.read_bytes().partition(_MARKER)
    if not found:
        raise CompilerError("the C compiler's object file does not hold the constants; check $CC and $CFLAGS")
    return {
        name: int.from_bytes(table[9 * i + 1 : 9 * i + 9], "little", signed=bool(table[9 * i]))
        for i, name in enumerate(expressions)
    }


def _render(paths: tuple[str, ...], classes: dict[str, list[str]], values: dict[str, int], twins: list[str]) -> str:
    text = _PREAMBLE.format(headers=", ".join(f"<{path}>" for path in paths))
    if any(tag in classes for tag in PRINTED_BY_NAME):
        text += _PRINTS_NAME
    in_classes = {name for members in classes.values() for name in members}
    plain = {name: value for name, value in values.items() if name not in in_classes}
    plain |= {f"_{name}": values[name] for name in twins}
    text += "\n\n" + "".join(f"{name}: Final = {value}\n" for name, value in plain.items())

    declared, table = "", ""
    for tag, members in classes.items():
        base = "_PrintsName" if tag in PRINTED_BY_NAME else "_PrintsNumber"
        declared += f"\n    class {tag}({base}):\n" + "".join(f"        {name} = {values[name]}\n" for name in members)
        declared += "\n" + "".join(f"    {name}: Final = {tag}.{name}\n" for name in members)
        table += f"        {tag!r}: ({base}, { {name: values[name] for name in members} }),\n"
    text += f"\nif TYPE_CHECKING:\n{declared}\nelse:\n    _ENUMS = {{\n{table}    }}\n{_ON_FIRST_USE}"
    exported = dict.fromkeys([*classes, *values, *plain])
    return text + "\n\n__all__ = [\n" + "".join(f'    "{name}",\n' for name in exported) + "]\n"


def _module_text(module: str, headers: dict[str, Header]) -> str:
    paths = MODULE_HEADERS[module]
    all_macros = {name: body for header in headers.values() for name, body in header.macros.items()}
    all_enums = [enum for header in headers.values() for enum in header.enums]
    enumerators = {name for _, members in all_enums for name in members}
    own = [header for path, header in headers.items() if f"/{path}".endswith(tuple(f"/{end}" for end in paths))]
    enums = [enum for header in own for enum in header.enums]
    macros = {name: body for header in own for name, body in header.macros.items()}

    classes = {tag: members for tag, members in enums if tag}
    # verbs_api.h adopts some of the kernel's enums by giving the tag and each member a macro.
    tagged = dict(all_enums)
    for tag, body in macros.items():
        if body and (members := [name for name, target in macros.items() if target in tagged.get(body, ())]):
            classes[tag] = members

    integers = [name for name in macros if name[0].isupper() and _is_integer(name, all_macros, enumerators)]
    expressions = {name: name for _, members in enums for name in members}
    expressions |= {name: f"(uintptr_t){name}" if _POINTER_CAST.search(macros[name]) else name for name in integers}
    values = _evaluate(expressions)
    if "ibv_gid_type" in classes and "ibv_gid_type_sysfs" not in classes:
        classes["ibv_gid_type_sysfs"] = list(GID_TYPE_SYSFS)
        values |= GID_TYPE_SYSFS
    for tag, later in _LATER["ENUMS"][module].items():
        classes[tag] = list(dict.fromkeys([*classes.get(tag, ()), *later]))
        values = later | values
    values = _LATER["MACROS"][module] | values
    integers = list(dict.fromkeys([*integers, *_LATER["MACROS"][module]]))
    return _render(paths, classes, values, [name for name in integers if name.startswith(UNDERSCORED_MACROS)])


def generate(package_dir: Path) -> None:
    """Writes both modules into `package_dir`, leaving alone one that is up to date."""
    headers = _parse(_compile(INCLUDES, "-E", "-dD"))
    package_dir.mkdir(parents=True, exist_ok=True)
    for module in MODULE_HEADERS:
        text, target = _module_text(module, headers), package_dir / f"{module}.py"
        if not target.exists() or target.read_text() != text:
            target.write_text(text)


if __name__ == "__main__":
    try:
        generate(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).resolve().parents[1] / "pyverbs")
    except CompilerError as failure:
        sys.exit(str(failure))
