"""Sweeps: grids of simulated experiments, kept in a work folder and summed up in a report."""
