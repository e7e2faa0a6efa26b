"""Runs a program on two devices. shm0 goes first, and the other is given time to reach the same outcome."""

import time

from tests.shm.differential.programs import FETCHES, Program
from tests.shm.differential.steps import GRH, Post, Receive, Reconnect

PATIENCE = 30
# Where soft-RoCE departs from the specification: for each fault, what shm0 reports and what it may instead.
# docs/internals/software-device.md gives the rules.
TOLERATED = {
    "local key": [("LOC_PROT_ERR", "WR_FLUSH_ERR"), ("LOC_PROT_ERR", "LOC_QP_OP_ERR"), ("SQE", "ERR")],
    "bind": [("MW_BIND_ERR", "WR_FLUSH_ERR")],
    "receive key": [("LOC_PROT_ERR", "LOC_QP_OP_ERR")],
    "short receive": [("LOC_LEN_ERR", "LOC_QP_OP_ERR"), ("REM_INV_REQ_ERR", "REM_OP_ERR")],
    "remote key": [("LOC_ACCESS_ERR", "REM_ACCESS_ERR")],
    "remote bounds": [("LOC_ACCESS_ERR", "REM_ACCESS_ERR")],
    "unbound window": [("LOC_ACCESS_ERR", "REM_ACCESS_ERR")],
}


def alike(ours, theirs, tolerated):
    if ours != theirs and isinstance(ours, list | tuple):
        return len(ours) == len(theirs) and all(alike(*pair, tolerated) for pair in zip(ours, theirs, strict=True))
    return ours == theirs or (ours, theirs) in tolerated


def eventually(condition, seconds):
    deadline = time.monotonic() + seconds
    while not (met := condition()) and time.monotonic() < deadline:
        time.sleep(0.0005)
    return met


class Lockstep:
    def __init__(self, ours, theirs, patience):
        self.ours, self.theirs, self.patience = ours, theirs, patience
        self.history, self.outcomes = [], []
        self.destinations = {}  # the side and the pieces that each request writes to, until it completes

    def step(self, step):
        if isinstance(step, Reconnect):
            self.history.clear()
            self.destinations.clear()
        elif isinstance(step, Receive):
            self.destinations[step.wr_id] = step.side, step.pieces
        elif isinstance(step, Post):
            self.destinations |= {r.wr_id: (step.side, r.pieces) for r in step.requests if r.opcode in FETCHES}
        self.history.append(step)
        refusal = self.ours.run(step)
        self.agree("errno", refusal, self.theirs.run(step))
        if isinstance(step, Receive):
            return
        if isinstance(step, Post):
            assert not refusal, f"{step} never reached the devices: errno {refusal}"
            last = step.requests[-1].wr_id
            assert eventually(lambda: last in (wc.wr_id for wc in self.ours.observe()[step.side][1]), PATIENCE)
        expected = self.ours.observe()
        tolerated = TOLERATED.get(getattr(step, "fault", None), [])
        if not eventually(lambda: alike(expected, self.theirs.observe(), tolerated), self.patience):
            self.agree("outcome", expected, self.theirs.observe())
        self.outcomes.append(expected)
        self.blank_what_is_undefined(expected)
        pairs = list(zip(self.ours.sides, self.theirs.sides, strict=True))
        if not eventually(lambda: all(ours.memory == theirs.memory for ours, theirs in pairs), self.patience):
            for ours, theirs in pairs:
                for offset, values in enumerate(zip(ours.memory, theirs.memory, strict=True)):
                    self.agree(f"byte at {offset}", *values)

    def agree(self, what, ours, theirs):
        if ours != theirs:
            steps = "\n".join(map(str, self.history))
            raise AssertionError(
                f"{steps}\nAfter the last of these, the {what} differs:\nshm0: {ours}\nother: {theirs}"
            )

    def blank_what_is_undefined(self, outcome):
        """A failed request may have written any part of its buffer, and a GRH holds the device's own addresses."""
        for wc in (wc for _, sent, received in outcome for wc in sent + received if wc.wr_id in self.destinations):
            side, pieces = self.destinations.pop(wc.wr_id)
            left = float("inf") if wc.status != "SUCCESS" else GRH if wc.grh else 0
            for _, offset, length in pieces:
                size = min(length, left)
                left -= size
                for rig in (self.ours, self.theirs):
                    rig.sides[side].memory[offset : offset + size] = bytes(size)


def compare(seed, ours, theirs, patience=PATIENCE, mistakes=True):
    """Runs the seed's program on two Rigs, and returns what they agreed on after each step."""
    lockstep = Lockstep(ours, theirs, patience)
    for rig in (ours, theirs):
        rig.restore_memory()
    for step in Program(seed).steps(ours, mistakes):
        lockstep.step(step)
    return lockstep.outcomes
