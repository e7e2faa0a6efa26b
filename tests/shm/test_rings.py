"""Replays inputs that the fuzzer of the shared rings found, with the ordinary compiler."""

from pathlib import Path

from tests.shm.programs import run
from tools.build_shm import build_program

HERE = Path(__file__).parent
FLAGS = ["-O0", "-g1", "-Werror", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]


def test_kept_inputs_do_no_harm(tmp_path):
    inputs = sorted(map(str, (HERE / "ring_inputs").iterdir()))
    assert inputs
    program = build_program(tmp_path, [HERE.parents[1] / "fuzz/rings.c", HERE / "replay.c"], FLAGS)
    assert run(program, *inputs).splitlines() == inputs
