"""The classes of pyverbs.cmid, over the thin calls in cm_*.pyx."""
