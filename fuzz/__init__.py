"""Fuzz targets. Each module has `check(data)`, which raises if an invariant is broken, and `SEEDS` to start from.

Only __main__ needs atheris, so the tests replay inputs without it.
"""

TARGETS = ("mads", "rmpp", "connection", "values", "transfer")
