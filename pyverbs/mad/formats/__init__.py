"""The standard wire formats. `pyverbs.mad` exports them all."""
