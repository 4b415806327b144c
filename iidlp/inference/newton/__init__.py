"""Laplace's method with random effects integrated out: the learner `Newton`."""
