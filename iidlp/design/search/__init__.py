"""Optimising designs inside bounds and constraints."""
