"""The CUDA back end: one thread for each node and chain."""
