"""The set of supported extensions, and who is at fault for each of the others."""

import errno
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Literal

import pyverbs
from pyverbs._support.checks import instance
from pyverbs.extensions import kernel
from pyverbs.extensions.catalog import CATALOG, Extension
from pyverbs.extensions.channel import Command
from pyverbs.extensions.probes import Scratch

NAMES = tuple(CATALOG)

# Drivers differ in how they say no.
_REFUSALS = (errno.EOPNOTSUPP, errno.ENOSYS, errno.EPROTONOSUPPORT, errno.EINVAL)


@dataclass(frozen=True)
class Missing:
    """Why an extension cannot be used. "unknown" is no proof that anything lacks it."""

    lacking: Literal["library", "kernel", "device", "unknown"]
    reason: str

    def __str__(self) -> str:
        return self.reason


class Extensions(frozenset[str]):
    """The names of the extensions that can be used. `missing` has the reason for each of the others."""

    __slots__ = ("_missing",)
    _missing: dict[str, Missing]

    def __new__(cls, names: Iterable[str] = (), missing: Mapping[str, Missing] | None = None) -> "Extensions":
        self = super().__new__(cls, names)
        self._missing = dict(missing or {})
        return self

    @property
    def missing(self) -> Mapping[str, Missing]:
        """For each extension that cannot be used, which part lacks it, and why."""
        return MappingProxyType(self._missing)

    def require(self, *names: str) -> None:
        """Raises UnsupportedError, with the reasons, unless all of these can be used."""
        if lacking := sorted(_known(names) - self):
            raise pyverbs.UnsupportedError(
                "; ".join(f"cannot use {name}: {self._missing.get(name, 'it is not offered')}" for name in lacking)
            )

    def __repr__(self) -> str:
        return f"Extensions({sorted(self)})"


def supported(ctx: pyverbs.Context) -> Extensions:
    """Finds out what works on the device of `ctx`. Everything is tried on other contexts, which are then closed."""
    attr = instance(ctx, pyverbs.Context, "ctx").query_device_ex()
    report = kernel.query(ctx.name)
    missing: dict[str, Missing] = {}
    with pyverbs.Context(name=ctx.name) as own:
        scratch = Scratch(own)
        for name, extension in CATALOG.items():
            if base := missing.get(extension.needs):
                missing[name] = Missing(base.lacking, f"it needs {extension.needs}, and {base.reason}")
                continue
            try:
                if extension.probe:
                    extension.probe(scratch)
            except pyverbs.PyverbsRDMAError as error:
                missing[name] = diagnose(extension, report, error)
            else:
                if extension.capability and not extension.capability.is_in(attr):
                    missing[name] = diagnose(extension, report, None)
    return Extensions(CATALOG.keys() - missing, missing)


def negotiate(ctx: pyverbs.Context, wanted: Iterable[str]) -> frozenset[str]:
    """Returns the part of `wanted` that can be used. A name that is no extension's is an error."""
    return _known(wanted) & instance(ctx, pyverbs.Context, "ctx").extensions


def _known(names: Iterable[str]) -> frozenset[str]:
    if isinstance(names, str | bytes) or not isinstance(names, Iterable):
        raise pyverbs.ArgumentTypeError(f"expected a collection of names, as in {{'odp'}}, not {type(names).__name__}")
    found = set()
    for name in names:
        if not isinstance(name, str):
            raise pyverbs.ArgumentTypeError(f"an extension's name is text, not {type(name).__name__}")
        if name not in CATALOG:
            raise pyverbs.ArgumentError(f"there is no extension {name[:80]!r}; the names are {', '.join(NAMES)}")
        found.add(name)
    return frozenset(found)


def diagnose(extension: Extension, report: kernel.Report, error: pyverbs.PyverbsRDMAError | None) -> Missing:
    """Tells who lacks an extension whose probe ended in `error`, or whose capability is not reported."""
    if error is not None:
        if error.error_code in (errno.EPERM, errno.EACCES):
            return Missing("unknown", "the kernel would not say: this process may not try it, and needs CAP_NET_RAW")
        if error.error_code not in _REFUSALS:
            return Missing("unknown", f"its probe failed for another cause: {os.strerror(error.error_code)}")
        if isinstance(error, pyverbs.UnsupportedError) and error.in_library:
            return Missing("library", "libibverbs lacks it; upgrade rdma-core")
    if not report.has_driver:
        return Missing("device", "the device lacks it")
    if extension.in_library:
        return Missing("library", "this device's provider in libibverbs lacks it")
    if report.failure:
        return Missing("unknown", f"the library does not offer it, and the kernel would not say why: {report.failure}")

    capability, command = extension.capability, extension.command
    if capability and capability.kernel_field:
        if capability.kernel_field not in report.fields:
            return Missing("kernel", f"the kernel is too old to report {capability.kernel_field}")
        if not report.fields[capability.kernel_field] & capability.bits:
            return Missing("device", "the kernel reports that the device lacks it")
    if command is not None and command not in report.commands:
        # A kernel refuses alike a command that it does not know, and one that the driver does not take.
        if command is not Command.REREG_MR and "max_dm_size" not in report.fields:
            return Missing("kernel", f"the kernel is old, and has no command {command.name} for this device")
        return Missing("device", f"the device's driver has no command {command.name}")
    if (capability and capability.kernel_field) or command is Command.REREG_MR:
        if error is not None and error.error_code == errno.EINVAL:
            return Missing("device", "the device reports it, but refuses it as invalid")
        return Missing("library", "the kernel and the device have it, but its provider in libibverbs does not")
    return Missing("device", "the device, or its provider, refuses it" if error else "the device does not report it")
