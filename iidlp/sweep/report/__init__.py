"""The tables and figures of a work folder, made from its `results.csv`."""
