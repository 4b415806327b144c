"""Worlds that answer questions, whole experiments in them, and their evaluation."""
