"""Reading and writing the files that operators keep."""

import contextlib
import os
from collections.abc import Iterator
from typing import TextIO

from pyverbs.mad.formats.errors import FormatError

FilePath = str | os.PathLike[str]
MAX_FILE = 256 << 20
_MAX_SHOWN = 60


def read_text(path: FilePath) -> str:
    """A byte that is not UTF-8 reads as an escape, as it does in a node's description."""
    with open(path, encoding="utf-8-sig", errors="backslashreplace") as file:
        text = file.read(MAX_FILE + 1)
    if len(text) > MAX_FILE:
        raise FormatError(f"{path} is longer than {MAX_FILE >> 20} MiB")
    if (zero := text.find("\0")) >= 0:
        raise bad_line(path, text.count("\n", 0, zero) + 1, "this is not UTF-8 text; unpack it, or save it as UTF-8")
    return text


def numbered_lines(text: str) -> Iterator[tuple[int, str]]:
    """Stripped, and without those that are blank or comments."""
    for number, line in enumerate(text.split("\n"), 1):
        if (line := line.strip()) and not line.startswith("#"):
            yield number, line


def bad_line(path: FilePath, number: int, cause: str, line: str | None = None) -> FormatError:
    shown = "" if line is None else f"{line[:_MAX_SHOWN]!r} "
    return FormatError(f"{path}, line {number}: {shown}{cause}")


@contextlib.contextmanager
def replacing(path: FilePath) -> Iterator[TextIO]:
    """A file that takes the place of `path` once it is whole. Until then, and after an error, the old one stays."""
    if os.path.exists(path) and not os.path.isfile(path):  # such as /dev/null, which must stay what it is
        with open(path, "w", encoding="utf-8") as file:
            yield file
        return
    target = os.path.realpath(path)
    temporary = os.path.join(os.path.dirname(target), f".{os.urandom(8).hex()}.tmp")
    try:
        # Not tempfile's, whose mode would keep out a collector that runs as another user.
        with open(temporary, "x", encoding="utf-8") as file:
            with contextlib.suppress(FileNotFoundError):
                os.chmod(temporary, os.stat(target).st_mode & 0o777)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        with contextlib.suppress(OSError):
            os.unlink(temporary)
