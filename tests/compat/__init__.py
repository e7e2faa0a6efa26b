"""What release 0.1.0 offered, and tests that it still holds. `release/` is written by `python -m tests.compat`."""

from pathlib import Path

RELEASE = Path(__file__).with_name("release")


def recorded(name):
    return (RELEASE / name).read_text().splitlines()
