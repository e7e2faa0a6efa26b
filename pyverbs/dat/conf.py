"""dat.conf, the registry that gives adapters their names."""

import os
import re
import shlex
from dataclasses import dataclass

from pyverbs.dat.errors import ConfError

MAX_SIZE = 1 << 20
MAX_LINE = 4096
_PLACES = ("/etc/dat.conf", "/etc/rdma/dat.conf")
_FIELDS = "name, API version, thread safety, default, library, provider version, adapter and platform parameters"


@dataclass(frozen=True)
class ConfEntry:
    """One line. Of `ia_params`, the first word is a device, a network interface or an address; the second, a port."""

    name: str
    api_version: str
    threadsafe: bool
    default: bool
    library: str
    provider_version: str
    ia_params: str
    platform_params: str


def conf_path() -> str | None:
    """DAT_OVERRIDE, or else the system's file if it has one."""
    return os.environ.get("DAT_OVERRIDE") or next(filter(os.path.exists, _PLACES), None)


def read_conf(path: str | os.PathLike[str] | None = None) -> list[ConfEntry]:
    """Returns the entries of `path`: by default the file that DAT_OVERRIDE names, or else the system's."""
    path = conf_path() if path is None else os.fspath(path)
    if path is None:
        return []
    try:
        with open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
            text = file.read(MAX_SIZE + 1)
    except OSError as error:
        raise ConfError(f"cannot read {path!r}: {error.strerror}; set DAT_OVERRIDE to a readable dat.conf") from error
    if len(text) > MAX_SIZE:
        raise ConfError(f"{path!r} is longer than {MAX_SIZE} characters, the limit of a dat.conf")
    entries = []
    for number, line in enumerate(text.split("\n"), 1):
        try:
            if fields := _split(line):
                entries.append(_entry(fields))
        except ValueError as error:
            raise ConfError(f"{path!r}, line {number}: {error}") from None
    return entries


def _split(line: str) -> list[str]:
    if "\0" in line:
        raise ValueError("it holds a NUL character, as UTF-16 does; save the file as UTF-8")
    if len(line) > MAX_LINE:
        raise ValueError(f"it is longer than {MAX_LINE} characters")
    lexer = shlex.shlex(line, posix=True)
    lexer.whitespace_split, lexer.quotes = True, '"'
    lexer.whitespace += "\N{NO-BREAK SPACE}\N{ZERO WIDTH NO-BREAK SPACE}"  # from a web page; from joined files
    try:
        return list(lexer)
    except ValueError:
        raise ValueError("a quote is not closed, or the line ends in a backslash; an entry takes one line") from None


def _entry(fields: list[str]) -> ConfEntry:
    if len(fields) != 8:
        raise ValueError(
            f"it has {len(fields)} fields, and an entry has 8 ({_FIELDS}); "
            'write one that has spaces or is empty in straight double quotes, as in "ib0 0" ""'
        )
    name, api_version, safety, default, library, provider_version, ia_params, platform_params = fields
    if not name:
        raise ValueError("the adapter's name is empty")
    if not re.fullmatch(r"[uk][0-9]+\.[0-9]+", api_version):
        raise ValueError(f"the API version is {api_version!r}; write it like u2.0")
    threadsafe, is_default = _either(safety, "threadsafe"), _either(default, "default")
    return ConfEntry(name, api_version, threadsafe, is_default, library, provider_version, ia_params, platform_params)


def _either(field: str, word: str) -> bool:
    if field not in (word, f"non{word}"):
        raise ValueError(f"{field!r} stands where {word} or non{word} should")
    return field == word
