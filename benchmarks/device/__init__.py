"""The peers of the device benchmarks."""
