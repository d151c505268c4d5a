# Makes checkpoints/pretrained.ckpt, from generated graphs alone.
pretrain: true
checkpoint: none
out: runs/pretrain
steps: 24000
batch_size: 12
learning_rate: 0.003
validate_every: 4000
validation_size: 240
width: 32
edge_width: 8
layers: 6
seed: 0
trainer:
  accelerator: auto
  devices: 1
  num_nodes: 1
  precision: 32-true
  log_every_n_steps: 50
