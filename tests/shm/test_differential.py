"""shm0 beside the device under test. When that is shm0 too, this shows only that the programs are repeatable."""

import pytest

import pyverbs
from tests.shm.differential import lockstep
from tests.shm.differential.rig import Rig
from tests.shm.differential.steps import TARGET

SEEDS = range(18)


@pytest.fixture
def shm():
    with pyverbs.open_device("shm0") as context:
        yield context


def test_programs_have_the_same_outcome(shm, ctx, device, need):
    need("mw_type_2")
    with Rig(shm) as ours, Rig(ctx) as theirs:
        # Devices fail in ways of their own, and only soft-RoCE's are known. The others get programs that are valid.
        mistakes = device.startswith(("shm", "rxe"))
        programs = [lockstep.compare(seed, ours, theirs, mistakes=mistakes) for seed in SEEDS]
    outcomes = [side for program in programs for outcome in program for side in outcome]
    statuses = {wc.status for _, sent, received in outcomes for wc in sent + received}
    if not mistakes:
        assert statuses == {"SUCCESS", "WR_FLUSH_ERR", "RETRY_EXC_ERR"}
        return
    assert {state for state, _, _ in outcomes} == {"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"}
    assert statuses >= {
        "SUCCESS",
        "LOC_LEN_ERR",
        "LOC_PROT_ERR",
        "WR_FLUSH_ERR",
        "MW_BIND_ERR",
        "LOC_ACCESS_ERR",
        "REM_INV_REQ_ERR",
        "REM_ACCESS_ERR",
        "REM_OP_ERR",
        "RETRY_EXC_ERR",
        "RNR_RETRY_EXC_ERR",
    }


class Corrupting(Rig):
    def post(self, *step):
        super().post(*step)
        self.sides[0].memory[TARGET - 1] ^= 1


class Forgetful(Rig):
    def receive(self, *step):
        pass


@pytest.mark.parametrize(("faulty", "what"), [(Corrupting, "byte at"), (Forgetful, "outcome")])
def test_a_difference_is_noticed(shm, faulty, what):
    with Rig(shm) as ours, faulty(shm) as theirs, pytest.raises(AssertionError, match=f"the {what}.* differs"):
        lockstep.compare(0, ours, theirs, patience=0.2)
