"""For free-threaded Python alone: has each function of the core take the lock that stands in for the GIL.

docs/internals/architecture.md says why this is done to Cython's C. See PV_SERIALISED in _core/base/interpreter.h.
"""

import re
from pathlib import Path

# Cython names the body of each function, method, slot and property that Python can call __pyx_pf_*.
_ENTRY_POINT = re.compile(r"^(static [^\n(]*\b__pyx_pf_\w+\([^\n]*\) \{)(\n.*?\n\}\n\n)", re.MULTILINE | re.DOTALL)


def _locked(function: re.Match[str]) -> str:
    opening, body = function.groups()
    return function[0] if "pv_without_big_lock()" in body else f"{opening} PV_SERIALISED{body}"


def serialise(source: Path) -> Path:
    """Writes the changed file beside `source`, and returns its path."""
    text, count = _ENTRY_POINT.subn(_locked, original := source.read_text())
    if not count or count != len(re.findall(r"\b__pyx_pf_\w+\([^\n]*\{$", original, re.MULTILINE)):
        raise SystemExit(f"error: this release of Cython writes its functions in a way that {__file__} does not know")
    target = source.with_name(f"{source.stem}_serialised.c")
    target.write_text(text)
    return target
