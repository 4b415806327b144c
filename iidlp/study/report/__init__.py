"""Offline analyses of a table of answers: a fit's report and a replay."""
