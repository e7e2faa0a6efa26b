"""Module paths of earlier releases. Programs import them, and pickles name them."""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

# The old path, and the modules that now hold its names.
MOVED: dict[str, tuple[str, ...]] = {
    "pyverbs._core.cm.deadline": ("pyverbs._support.deadline",),
    "pyverbs._core.cm.events": ("pyverbs._core.cm.cmid",),
    "pyverbs._core.dmabuf": ("pyverbs._core.memory.dmabuf",),
    "pyverbs._core.errors": ("pyverbs._support.errors",),
    "pyverbs._core.names": ("pyverbs._core.base.names",),
    "pyverbs._core.specs": ("pyverbs._core.flow",),
    "pyverbs._core.specs.attr": ("pyverbs._core.flow.attr",),
    "pyverbs._core.specs.fields": ("pyverbs._core.flow.fields",),
    "pyverbs._core.specs.layers": ("pyverbs._core.flow.layers",),
    "pyverbs._core.specs.steering": ("pyverbs._core.flow.steering",),
    "pyverbs._core.unbound": ("pyverbs.mr",),
    "pyverbs.cli.attributes": ("pyverbs.cli.common.attributes",),
    "pyverbs.cli.channel": ("pyverbs.cli.common.control",),
    "pyverbs.cli.options": ("pyverbs.cli.common.options",),
    "pyverbs.cli.output": ("pyverbs.cli.common.output",),
    "pyverbs.cli.percentiles": ("pyverbs.cli.common.percentiles",),
    "pyverbs.cli.selection": ("pyverbs.cli.common.selection",),
    "pyverbs.cli.sides": ("pyverbs.cli.common.rendezvous",),
    "pyverbs.dat.adapter": ("pyverbs.dat.ia",),
    "pyverbs.dat.atomics": ("pyverbs.dat.extensions.atomics",),
    "pyverbs.dat.dispatcher": ("pyverbs.dat.evd",),
    "pyverbs.dat.endpoint": ("pyverbs.dat.ep",),
    "pyverbs.dat.immediate": ("pyverbs.dat.extensions.immediate",),
    "pyverbs.dat.memory": ("pyverbs.dat.lmr", "pyverbs.dat.pz"),
    "pyverbs.dat.service": ("pyverbs.dat.psp", "pyverbs.dat.cr"),
    "pyverbs.dat.window": ("pyverbs.dat.rmr",),
    "pyverbs.mad.address": ("pyverbs.mad.protocol.address",),
    "pyverbs.mad.agent": ("pyverbs.mad.transport.agent",),
    "pyverbs.mad.constants": ("pyverbs.mad.formats.constants",),
    "pyverbs.mad.counters": ("pyverbs.mad.fabric.counters",),
    "pyverbs.mad.datagram": ("pyverbs.mad.transport.datagram",),
    "pyverbs.mad.decoding": ("pyverbs.mad.formats.decoding",),
    "pyverbs.mad.discovery": ("pyverbs.mad.fabric.discovery",),
    "pyverbs.mad.engine": ("pyverbs.mad.protocol.engine",),
    "pyverbs.mad.errors": (
        "pyverbs.mad.protocol.errors",
        "pyverbs.mad.formats.errors",
        "pyverbs.mad.protocol.message",
    ),
    "pyverbs.mad.fields": ("pyverbs.mad.formats.fields",),
    "pyverbs.mad.kernel": ("pyverbs.mad.transport.kernel",),
    "pyverbs.mad.layout": ("pyverbs.mad.formats.layout",),
    "pyverbs.mad.libumad": ("pyverbs.mad.transport.libumad",),
    "pyverbs.mad.message": ("pyverbs.mad.protocol.message",),
    "pyverbs.mad.rmpp": ("pyverbs.mad.protocol.rmpp",),
    "pyverbs.mad.routing": ("pyverbs.mad.fabric.routing",),
    "pyverbs.mad.sends": ("pyverbs.mad.protocol.sends",),
    "pyverbs.mad.speeds": ("pyverbs.mad.formats.rates",),
    "pyverbs.mad.topology": ("pyverbs.mad.fabric.topology",),
}


class _Aliases:
    """Finds and loads the modules of MOVED."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if name in MOVED else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        for home in map(import_module, reversed(MOVED[module.__name__])):
            vars(module).update((name, value) for name, value in vars(home).items() if not name.startswith("__"))
            module.__doc__ = home.__doc__
            if hasattr(home, "__all__"):
                vars(module)["__all__"] = home.__all__


def install() -> None:
    sys.meta_path.append(_Aliases())
