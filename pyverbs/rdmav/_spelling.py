"""The one rule between the names of libibverbs and the neutral ones. Each gives None for a name that it leaves out."""


def _swap(name: str, before: str, after: str) -> str | None:
    words = name.split("_")
    swapped = [{before: after, before.upper(): after.upper()}.get(word, word) for word in words]
    return "_".join(swapped) if words[0] and swapped != words else None


def neutral(name: str) -> str | None:
    return _swap(name, "ibv", "rdmav")


def old(name: str) -> str | None:
    return _swap(name, "rdmav", "ibv")
