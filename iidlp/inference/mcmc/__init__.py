"""Markov chain Monte Carlo: the learner `Bayes`."""
