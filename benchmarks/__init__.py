"""Timings against peers. Run one as `python -m benchmarks.NAME`."""
