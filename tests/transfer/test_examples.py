"""The programs in docs/examples, run as a user would run them."""

import contextlib
import subprocess

from tests.connection.test_examples import command, run, this_checkout  # noqa: F401


@contextlib.contextmanager
def started(name, *arguments):
    with subprocess.Popen(command(name, *arguments), stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process, process.stdout.readline().strip()
        finally:
            process.kill()


def test_prefill_decode(host):
    prompts = "a prompt that is longer than two pages of tokens", "short"
    with started("prefill_decode.py", "prefill", host) as (_, address):
        lines = run("prefill_decode.py", "decode", host, address, *prompts).splitlines()
    assert sorted(lines) == [f"request 0, 3 pages a layer: {prompts[0]}", "request 1, 1 pages a layer: short"]


def test_push_weights(host):
    with started("push_weights.py", "worker", host) as one, started("push_weights.py", "worker", host) as two:
        assert run("push_weights.py", "trainer", host, one[1], two[1]) == f"pushed {6 * 130608} bytes to 2 workers\n"
        for worker, _ in one, two:
            assert worker.stdout.read() == "".join(f"step {n} sums to {n * 64651}\n" for n in (1, 2, 3))
            assert worker.wait(60) == 0
