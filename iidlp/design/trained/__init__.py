"""Policies that are trained in advance: their coordinates, network and use in the loop."""
