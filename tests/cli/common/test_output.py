"""A terminal gets rich's tables and progress; a pipe gets plain text, and never pays for importing rich."""

import contextlib
import os
import pty
import re
import sys

import pytest

from pyverbs.cli.common import output

HOSTILE = "[bold]x[/] :smile: {0} \x1b]0;t\x07"
SHOWN = r"[bold]x[/] :smile: {0} \x1b]0;t\x07"


@pytest.fixture
def on_terminal(monkeypatch):
    """on_terminal(stream, function) gives what the function wrote to a terminal in the place of that stream."""
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "120")
    monkeypatch.delenv("NO_COLOR", raising=False)

    def run(stream, function):
        ours, theirs = pty.openpty()
        with open(theirs, "w", encoding="utf-8") as terminal, monkeypatch.context() as patch:
            patch.setattr(sys, stream, terminal)
            function()
        written = b""
        with open(ours, "rb", buffering=0) as screen, contextlib.suppress(OSError):
            while chunk := screen.read(4096):
                written += chunk
        return written.decode()

    return run


def table():
    output.print_table([["name", HOSTILE], [HOSTILE, "12"]], numeric=True)


def steps(total):
    with output.progress(total) as say:
        say("first")
        say(HOSTILE)


def test_a_table_is_ruled_and_its_text_stays_text(on_terminal):
    written = on_terminal("stdout", table)
    assert "───" in written
    assert written.count(SHOWN) == 2
    assert "\x1b]" not in written


def test_a_tag_is_coloured_and_its_text_stays_text(on_terminal):
    written = on_terminal("stdout", lambda: output.print_tagged("ok  ", "green", HOSTILE))
    assert written == f"\x1b[32mok  \x1b[0m{SHOWN}\r\n"


def test_a_bar_counts_the_steps_that_are_done(on_terminal):
    written = re.sub(r"\x1b\[[\d;?]*\w", "", on_terminal("stderr", lambda: steps(2)))
    assert "0/2 first" in written
    assert f"1/2 {SHOWN}" in written


def test_a_spinner_shows_the_latest_text(on_terminal):
    assert SHOWN in on_terminal("stderr", lambda: steps(None))


@pytest.mark.parametrize("obstacle", ["dumb terminal", "no rich"])
def test_a_terminal_can_be_plain(on_terminal, monkeypatch, obstacle):
    if obstacle == "no rich":
        monkeypatch.setitem(sys.modules, "rich.console", None)
    else:
        monkeypatch.setenv("TERM", "dumb")
    written = on_terminal("stdout", table)
    assert written.count(SHOWN) == 2
    assert written.isascii() and "\x1b" not in written


def test_a_pipe_is_plain_and_rich_is_not_imported(run_python):
    program = """
        import sys
        from pyverbs.cli import main
        from pyverbs.cli.common import output
        with output.progress(1) as say:
            say("working")
        main(["devices", "-d", "shm0"])
        assert "rich" not in sys.modules
    """
    result = run_python(program, env=os.environ | {"FORCE_COLOR": "1"})
    assert (result.returncode, result.stderr) == (0, "")
    assert [line.split()[0] for line in result.stdout.splitlines()] == ["device", "shm0"]
