"""`pyverbs bench --pages`."""

import itertools
import json

import pytest

from pyverbs import transfer
from pyverbs.cli.bench import paged
from tests.cli.bench.test_bench import bench  # noqa: F401


@pytest.fixture
def run(bench):  # noqa: F811
    return lambda options: bench(f"--pages 100 --count 3 {options}")


def test_the_figures_follow_the_clock(run, monkeypatch):
    monkeypatch.setattr(paged, "perf_counter_ns", itertools.count(0, 2_000_000).__next__)
    result = run("--sizes 64,1K --json")
    assert result.returncode == 0, result.stderr
    keys = "operation", "size", "samples", "p50_us", "batch", "messages_per_second", "bytes_per_second"
    assert [tuple(row[key] for key in keys) for row in json.loads(result.stdout)["results"]] == [
        (operation, size, 3, 2000, 100, 50_000, 50_000 * size) for operation in ("write", "read") for size in (64, 1024)
    ]


def test_a_page_that_does_not_come_is_noticed(run, monkeypatch):
    read = transfer.Peer.read

    def all_but_one(self, local, remote, pages, remote_pages):
        return read(self, local, remote, pages=pages[1:], remote_pages=remote_pages[1:])

    monkeypatch.setattr(transfer.Peer, "read", all_but_one)
    result = run("--sizes 64")
    assert result.returncode == 1 and "corrupt data after read of 100 pages" in result.stderr


@pytest.mark.parametrize(("options", "words"), [("-o send", "write and read"), ("-s 1G", "fewer --pages")])
def test_what_does_not_go_with_pages(cli, options, words):
    result = cli("bench", "--pages", 8, *options.split())
    assert result.returncode == 2 and words in result.stderr
