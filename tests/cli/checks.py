import re


def assert_fails(result, pattern, status=1):
    """The command printed nothing but one harmless line that matches."""
    __tracebackhide__ = True
    assert (result.returncode, result.stdout) == (status, ""), result
    line = result.stderr.removesuffix("\n")
    assert line.startswith("pyverbs: ") and line.isprintable(), result
    assert re.search(pattern, line), result


def finish(process):
    out, err = process.communicate(timeout=60)
    return process.returncode, out, err
