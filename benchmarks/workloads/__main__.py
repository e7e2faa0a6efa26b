"""Serves one module's loops: reads lines of `NAME COUNT`, answers each with the nanoseconds."""

import importlib
import sys
import time

loops = importlib.import_module(f"{__package__}.{sys.argv[1]}").workloads()
for request in sys.stdin:
    name, count = request.split()
    started = time.perf_counter_ns()
    loops[name](int(count))
    print(time.perf_counter_ns() - started, flush=True)
