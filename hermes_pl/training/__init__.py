"""Training the proposal on simulated histories, in PyTorch Lightning."""
