"""Launchers for the results in the docs. Run one as `python -m experiments.NAME`."""
