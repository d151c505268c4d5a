"""Data sets, the paper's experiments and timings."""
