"""Transports for engines that do their own scheduling: Ray and Dask. This package imports neither."""
