"""The CPU back end: each thread advances whole batches of chains, with a chain in each SIMD lane."""
