"""The classes of pyverbs.cmid, over the thin calls in channel.pyx and id.pyx."""
