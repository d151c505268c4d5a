"""Weights on each node's event times, learned from recorded outbreaks to correct for model misspecification."""
