"""Runs a shell command in a throwaway guest with one RDMA device, at 192.0.2.1: rxe0 or siw0.

The guest sees this machine's files read-only and has no network card. The command starts as
root, in the current directory, with the current PATH. Its stdout and stderr come to our stdout.

The exit status is the command's; 69 if no guest can be booted, 124 after the timeout, and 125
if the guest died under the command.
"""

import argparse
import os
import re
import signal
import sys
from pathlib import Path

from tests.guest import NO_GUEST, GuestError, image, kernel, machine


def series(text: str) -> str:
    if not re.fullmatch(r"\d+\.\d+", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a kernel series such as 6.12")
    return text


def driver(text: str) -> str:
    if text not in image.DRIVERS:
        raise argparse.ArgumentTypeError(f"{text!r} is neither rxe nor siw")
    return text


def positive(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) < 1 << 20:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 to 1048575")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="tests/guest/run",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )

    def option(name: str, default: str | None, text: str, **details: object) -> None:
        variable = f"GUEST_{name.upper()}"
        details |= {"default": os.environ.get(variable) or default, "help": f"{text}; or ${variable}"}
        parser.add_argument(f"--{name}", **details)  # type: ignore[arg-type]

    newest = f"default: {kernel.PREFERRED}, or else the newest that apt offers"
    option("kernel", None, newest, type=series, metavar="SERIES")
    option("driver", "rxe", "rxe for soft-RoCE (the default), or siw for soft-iWARP", type=driver, metavar="NAME")
    option("timeout", "600", "default: 600", type=positive, metavar="SECONDS")
    option("memory", "2048", "default: 2048", type=positive, metavar="MIB")
    option("cpus", "2", "default: 2", type=positive, metavar="COUNT")
    option("out", None, "a writable folder, $OUT in the guest", type=Path, metavar="DIR")
    parser.add_argument("command", help="a command line for bash")
    arguments = parser.parse_args()
    if arguments.out:
        try:
            arguments.out.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            parser.error(f"--out: {error}")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):  # unwind, so that QEMU ends too
        signal.signal(number, lambda caught, _: sys.exit(128 + caught))
    try:
        machine.check_host()
        options = machine.Options(arguments.timeout, arguments.memory, arguments.cpus, arguments.out)
        status = machine.run(image.prepare(arguments.kernel, arguments.driver), arguments.command, options)
    except GuestError as error:
        print(f"guest: {error}", file=sys.stderr)
        return error.status
    except BrokenPipeError:
        return 128 + signal.SIGPIPE
    if status == NO_GUEST:  # callers skip on this status, and must not skip a failure
        print(f"guest: the command exited with {status}, which is passed on as 1", file=sys.stderr)
        return 1
    return status


if __name__ == "__main__":
    sys.exit(main())
