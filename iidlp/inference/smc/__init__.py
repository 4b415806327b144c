"""Sequential Monte Carlo: a population of particles that follows the posterior."""
