"""What is timed. Each function compiles its work, and returns a call from a seed to estimates."""
