# What `salient train` runs without a config: every key, at its default.
version: 1
seed: 0
device: auto
data:
  name: generated
model:
  name: GraphSAGE
  hidden_channels: 128
  dropout: 0.2
  args: null
loader:
  fanout: [15, 10]
  eval_fanout: null
  batch_size: 512
  sampling: neighbor
  shuffle_block: null
  num_workers: null
  prefetch_factor: null
  feature_cache: null
  sample_on: host
  gather_on: null
train:
  epochs: 5
  learning_rate: 0.003
  weight_decay: 0
  task: null
  metric: null
  precision: float32
  compile: false
  checkpoint_steps: 1000
  capture: false
