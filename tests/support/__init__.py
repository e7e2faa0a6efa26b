"""Fixtures, markers and a stand-in device for the tests and the benchmarks."""
