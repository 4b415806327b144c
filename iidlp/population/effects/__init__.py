"""Random effects: how people with the same context differ."""
