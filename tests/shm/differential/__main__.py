"""`python -m tests.shm.differential DEVICE FIRST_SEED COUNT` runs more programs than the tests do."""

import sys

import pyverbs
from tests.shm.differential.lockstep import compare
from tests.shm.differential.rig import Rig

device, first, count = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
failures = 0
with Rig(pyverbs.open_device("shm0")) as ours, Rig(pyverbs.open_device(device)) as theirs:
    for seed in range(first, first + count):
        try:
            compare(seed, ours, theirs)
        except AssertionError as error:
            failures += 1
            print(f"Seed {seed}:\n{error}\n", flush=True)
print(f"{count - failures} of {count} programs agree")
sys.exit(failures > 0)
