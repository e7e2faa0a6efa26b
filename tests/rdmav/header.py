"""The structures and functions that verbs.h declares."""

import re
from pathlib import Path

TEXT = re.sub(r"/\*.*?\*/", "", Path("/usr/include/infiniband/verbs.h").read_text(), flags=re.DOTALL)


def _members(tokens):
    """Reads up to the closing brace. Returns each member's type by its path, such as wr.rdma.rkey."""
    found, words, inner = {}, [], None
    for token in tokens:
        if token == "}":
            return found
        if token == "{":
            inner, words = _members(tokens), []
        elif token != ";":
            words.append(token)
        else:
            text = re.sub(r"\[.*\]|: *\d+", "", " ".join(words)).strip()
            if inner is not None:
                found |= {f"{text}.{path}".lstrip("."): kind for path, kind in inner.items()}
            elif "(" not in text:  # a provider's function
                kind, name = re.fullmatch(r"(.*?) ?(\w+)", text).groups()
                found[name] = kind
            words, inner = [], None
    raise AssertionError("a brace is not closed")


def _tokens(start):
    return (match[0] for match in re.compile(r"[{};]|[^\s{};]+").finditer(TEXT, start))


_BODIES = {
    match[1]: _members(_tokens(match.end())) for match in re.finditer(r"^(?:struct|union) ibv_(\w+) \{", TEXT, re.M)
}


def members(name):
    """Also those of the structures that it holds whole."""
    found = {}
    for path, kind in _BODIES[name].items():
        if held := re.fullmatch(r"(?:struct|union) ibv_(\w+)", kind):
            found |= {f"{path}.{inner}": inner_kind for inner, inner_kind in members(held[1]).items()}
        else:
            found[path] = kind
    return found


STRUCTURES = list(_BODIES)
FUNCTIONS = {
    match[1]: [re.findall(r"\w+", text.partition("[")[0])[-1] for text in match[2].split(",") if text.strip() != "void"]
    for match in re.finditer(r"^(?:\w[\w \t*]*[ *])?ibv_(\w+)\(([^).]*)\)\s*[;{]", TEXT, re.M)
}
