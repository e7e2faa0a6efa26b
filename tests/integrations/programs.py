"""The examples and the manual's blocks, run as a user runs them."""

import re
import subprocess
import sys

from tests.support.interpreters import ROOT

EXAMPLES = ROOT / "docs/examples"


def blocks(page, language="python"):
    text = (ROOT / "docs/guide" / page).read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def run(*arguments, env=None):
    result = subprocess.run([sys.executable, *arguments], env=env, capture_output=True, text=True, timeout=150)
    assert result.returncode == 0, result.stdout + result.stderr
    return result
