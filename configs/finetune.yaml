# Fine-tunes the pretrained proposal on one outbreak. Add --graph and --observations.
steps: 1000
learning_rate: 0.0005
validate_every: 50
validation_size: 20
patience: 4
trainer:
  accelerator: auto
  devices: 1
