"""The base of Python classes that stand for a C structure."""

from typing import TYPE_CHECKING


class Structure:
    """Refuses to set a field that its class does not declare, which nothing would read. Users' subclasses are free."""

    if not TYPE_CHECKING:  # a type checker would take it to allow any name

        def __setattr__(self, name, value):
            kind = type(self)
            if not (name.startswith("_") or hasattr(kind, name)) and kind.__module__.startswith("pyverbs."):
                fields = [each for each in dir(kind) if each.islower() and each[0] != "_" and each != "logger"]
                fields = [each for each in fields if not callable(getattr(kind, each))]
                raise AttributeError(f"{kind.__name__} has no field {name!r}; it has {', '.join(fields) or 'none'}")
            super().__setattr__(name, value)
