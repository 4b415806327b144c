"""Behaviours, networks, the history and the likelihood that joins them."""
