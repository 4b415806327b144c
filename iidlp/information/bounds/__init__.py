"""Bounds on the joint EIG that do not saturate, from densities fitted to simulated answers."""
