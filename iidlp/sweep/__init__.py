"""Grids of experiments on disk: plans, runs, results and reports."""
