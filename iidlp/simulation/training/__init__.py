"""Training a policy, or a fixed design, on simulated experiments."""
