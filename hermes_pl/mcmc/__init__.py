"""Markov chain Monte Carlo over outbreak histories, and the posterior estimates that it accumulates."""
