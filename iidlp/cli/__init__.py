"""The `iidlp` command."""
