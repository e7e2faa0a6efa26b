"""The registry of extension tables, and the list of them that an open adapter holds."""

import functools
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from pyverbs import Context
from pyverbs.dat.constants import HandleType, ReturnSubtype
from pyverbs.dat.errors import (
    AlreadyRegisteredError,
    ExtensionMissingError,
    ExtensionVersionError,
    InvalidParameterError,
)
from pyverbs.dat.extension import Extension, Operation, Version, check_version

ENTRY_POINTS = "pyverbs.dat.extensions"

_tables: dict[str, Extension] = {}
_load_faults: dict[str, str] = {}


def register_extension(table: Extension) -> None:
    """Offers `table` to the adapters that are opened from now on."""
    if not isinstance(table, Extension):
        raise InvalidParameterError(f"a table must be an Extension, not {type(table).__name__}")
    if _tables.setdefault(table.name, table) is not table:
        raise AlreadyRegisteredError(f"another extension is named {table.name!r}; rename one, or unregister that")


def unregister_extension(name: str) -> None:
    """Adapters that are open keep the table."""
    if not isinstance(name, str) or _tables.pop(name, None) is None:
        raise ExtensionMissingError(f"no extension has that name; there are {list(_tables)}")


@functools.cache
def _load_entry_points() -> None:
    from importlib.metadata import entry_points  # slow to import

    for point in entry_points(group=ENTRY_POINTS):
        try:
            register_extension(point.load())
        except Exception as error:  # one broken package must not keep every adapter from opening
            _load_faults[point.name] = f"its entry point {point.value!r} failed with {error!r}"
            warnings.warn(f"the DAT extension {point.name!r} is left out: {_load_faults[point.name]}", stacklevel=4)


class Provider:
    """The extensions that one adapter offers, fixed as it opens."""

    def __init__(self, context: Context) -> None:
        _load_entry_points()
        self._absent = dict(_load_faults)
        tables = []
        for table in list(_tables.values()):
            try:
                if table.supported is None or table.supported(context):
                    tables.append(table)
                else:
                    self._absent[table.name] = f"the device {context.name} does not support it; use one that does"
            except Exception as error:
                self._absent[table.name] = f"its supported() failed with {error!r}"
                warnings.warn(f"the DAT extension {table.name!r} is left out: {self._absent[table.name]}", stacklevel=3)
        self.extensions = tuple(tables)
        self.receive_hooks = tuple(table.on_receive for table in tables if table.on_receive)
        self._operations = {
            kind: {op: op.function for table in tables for op in table.operations if op.handle_type == kind}
            for kind in HandleType
        }

    @property
    def versions(self) -> dict[str, Version]:
        """The (major, minor) of each extension that is offered, by name."""
        return {table.name: table.version for table in self.extensions}

    def operations_for(self, kind: HandleType) -> Mapping[Operation, Callable[..., Any]]:
        """Returns the function of each extension operation that this kind of handle takes."""
        return self._operations[kind]

    def require(self, wanted: Mapping[str, Version | None] | Iterable[str]) -> None:
        """Raises unless each is offered, with the major version asked for and at least the minor one."""
        if isinstance(wanted, str) or not isinstance(wanted, Iterable):
            raise InvalidParameterError('require must be names or their versions: ["atomics"] or {"atomics": (1, 0)}')
        for name in wanted:
            if not isinstance(name, str):
                raise InvalidParameterError(f"an extension's name must be str, not {type(name).__name__}")
            offered = self.versions.get(name)
            if offered is None:
                cause = self._absent.get(name, "install its package, or call register_extension() first")
                raise ExtensionMissingError(f"the extension {name!r} is not among {list(self.versions)}: {cause}")
            if isinstance(wanted, Mapping) and (version := wanted[name]) is not None:
                _check_compatible(name, version, offered)


def _check_compatible(name: str, wanted: Version, offered: Version) -> None:
    check_version(name, wanted)
    if wanted[0] != offered[0] or wanted[1] > offered[1]:
        raise ExtensionVersionError(
            f"the extension {name!r} is at version {offered[0]}.{offered[1]}; "
            f"install {wanted[0]}.{wanted[1]} or a later {wanted[0]}.x, or require this one",
            ReturnSubtype.MAJOR_NOT_FOUND if wanted[0] != offered[0] else ReturnSubtype.MINOR_NOT_FOUND,
        )
