"""Changes to the C that Cython writes, for which Cython has no option."""

import re
from pathlib import Path

# The data path. On free-threaded Python it runs in parallel, and takes the big lock itself where it needs it.
PARALLEL = {
    "QP": ("send", "write", "read", "fetch_add", "compare_swap"),
    "Poster": ("recv",),
    "CQ": ("poll_into", "wait"),
    "Completions": ("__len__", "__getitem__"),
}
_BODY = re.compile(r"^static [^\n(]*\b__pyx_pf_7pyverbs_5_core_5verbs_(\w+)\([^\n]*\) \{$", re.MULTILINE)
# Cython caches a traceback's entries by line number alone, which confuses the files of one extension.
_CACHE_KEY = "c_line ? -c_line : py_line"
_BETTER_KEY = "(int)(((size_t)funcname << 10 ^ (size_t)py_line) & 0x7fffffff)"
# In a file this large the compiler runs out of its budget for inlining before it comes to the data path.
_HOT = re.compile(
    r"^static CYTHON_INLINE (?=[^\n(]*\b__pyx_f_7pyverbs_5_core_5verbs_(\d+[A-Za-z]+_)?"
    r"(post|post_request|submit|add_slice|add_sge|gather|begin|aim|after_poll|claim|wc_of|check_open|live|res)\()",
    re.MULTILINE,
)
# The loop that lets go of a call's arguments, most of which were not given.
_RELEASE = re.compile(
    rf"^  __pyx_r = __pyx_pf_\w+_2QP_\d+({'|'.join(PARALLEL['QP'])})\(.*\n(?:\s|/\*.*\*/)*(?=for \()", re.MULTILINE
)


def _is_parallel(mangled: str) -> bool:
    return any(re.fullmatch(rf"\d+{kind}_\d*({'|'.join(names)})", mangled) for kind, names in PARALLEL.items())


def finish(source: Path) -> Path:
    """Writes the changed file beside `source`, and returns its path. See PV_SERIALISED in include/pv_python.h."""
    text = source.read_text()
    if sum(map(_is_parallel, _BODY.findall(text))) != sum(map(len, PARALLEL.values())):
        raise SystemExit(f"error: this release of Cython names its functions in a way that {__file__} does not know")
    text = _BODY.sub(lambda body: body[0] if _is_parallel(body[1]) else f"{body[0]} PV_SERIALISED", text)
    text = _HOT.sub("static pv_inline ", text)
    text = _RELEASE.sub(r'\g<0>_Pragma("GCC unroll 8") ', text)
    text = text.replace(_CACHE_KEY, _BETTER_KEY)
    target = source.with_name(f"{source.stem}_finished.c")
    if not target.exists() or target.read_text() != text:
        target.write_text(text)
    return target
