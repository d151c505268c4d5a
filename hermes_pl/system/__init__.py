"""Access to the environment: atomic file writes, memory limits, bundled files and the PyTorch Geometric import."""
