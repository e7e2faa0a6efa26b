"""The command line as text: each argument of each command, and the keys of what `--json` prints."""

import argparse
import collections
import contextlib
import json
import os
import subprocess
import sys
from unittest import mock

from pyverbs.cli import main
from tests.mad.simulator import LINKS, NODES, Simulator, netlist

ON_SHM = [
    "devices",
    "devinfo",
    "doctor",
    "ping --count 2",
    "bench --operations write --sizes 8 --count 1000",
    f"mad decode 01018101{'00' * 12}0011{'00' * 238}",
]
ON_A_FABRIC = [
    *(f"mad query {name} 2" for name in ("nodeinfo", "nodedesc", "switchinfo", "pkeys", "lft")),
    "mad query mft 2 0",
    "mad query portinfo 2 1 --show-keys",
    "mad query sminfo 1 --show-keys",
    *(f"mad sa {name} --show-keys" for name in ("node lid=2", "portinfo lid=1", "link from_lid=1")),
    "mad sa path slid=1 dlid=6",
    "mad sa mcmember",
    "mad counters 2 1",
    "mad route 1 6",
    "mad discover",
]
# One interpreter for them all, since starting one takes longer than any of them.
_RUN = """
import sys
from pyverbs.cli import main
for command in sys.argv[1:]:
    assert main([*command.split(), "--json"]) == 0, command
    print("\\f", flush=True)
"""
_NULL_IF_SUPPORTED = ("lacking", "reason")  # of an extension, which shm0 may gain
_TYPES = {bool: "bool", int: "number", float: "number", str: "text", list: "list", dict: "object"}


def parser():
    """Caught on its way to parse, so that where it is built may change."""
    caught = mock.patch.object(argparse.ArgumentParser, "parse_args", autospec=True, side_effect=SystemExit)
    with caught as parse, contextlib.suppress(SystemExit):
        main(["--help"])
    return parse.call_args.args[0]


def arguments(command):
    """Lines of `COMMAND FLAG PROPERTY`, which may only become more. A positional argument goes by its place."""
    place = 0
    for action in command._actions:
        if isinstance(action, argparse._SubParsersAction):
            for subcommand in action.choices.values():
                yield from arguments(subcommand)
            continue
        place += not action.option_strings
        name = max(action.option_strings, key=len, default=f"#{place}")
        facts = [f"values={1 if action.nargs is None else action.nargs}", *["optional"] * (not action.required)]
        facts += [flag for flag in action.option_strings if flag != name]
        facts += [f"default={action.default}"] * (action.default not in (None, argparse.SUPPRESS) and action.nargs != 0)
        facts += [f"choice={choice}" for choice in action.choices or ()]
        if action.help != argparse.SUPPRESS and name != "--help":
            yield f"{command.prog} {name}: {' '.join(facts)}"


def newly_required(old, new):
    """The arguments that a command of the old lines now insists on."""
    heads = {line.partition(": ")[0] for line in old}
    commands = {head.rpartition(" ")[0] for head in heads}
    required = (line.partition(": ")[0] for line in new if " optional" not in line)
    return [head for head in required if head not in heads and head.rpartition(" ")[0] in commands]


def _keys(value, path, found):
    if isinstance(value, list):
        for item in value:
            _keys(item, f"{path}[]", found)
    elif isinstance(value, dict):
        for key, item in value.items():
            found[path or "."] |= dict.fromkeys(
                [key] if item is None or key in _NULL_IF_SUPPORTED else [f"{key}:{_TYPES[type(item)]}"]
            )
            _keys(item, f"{path}.{key}", found)


def json_keys(folder):
    """Lines of `COMMAND PATH: KEY:TYPE...`. A key whose value was null has no type."""
    environment = os.environ | {"PYVERBS_BACKEND": "shm"}
    text = subprocess.check_output([sys.executable, "-c", _RUN, *ON_SHM], env=environment, text=True)
    with Simulator(folder, netlist(NODES, LINKS), subnet_manager=True) as fabric:
        text += fabric.output(sys.executable, "-c", _RUN, *ON_A_FABRIC)
    for command, output in zip([*ON_SHM, *ON_A_FABRIC], text.split("\f")[:-1], strict=True):
        found = collections.defaultdict(dict)
        _keys(json.loads(output), "", found)
        name = " ".join(word for word in command.partition(" --")[0].split() if word.isalpha())
        yield from (f"{name} {path}: {' '.join(keys)}" for path, keys in found.items())


def lost(old, new):
    """The words of the old lines that the new lines lack."""
    words = collections.defaultdict(set)
    for line in new:
        head, _, rest = line.partition(": ")
        words[head] |= {form for word in rest.split() for form in (word, word.partition(":")[0])}
    split = (line.partition(": ") for line in old)
    return [f"{head}: {word}" for head, _, rest in split for word in rest.split() if word not in words[head]]
