# What `salient train` runs without a config: the defaults.
# For your own store, start from a config that has only `data`, so that the rest is chosen to fit.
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
  embed: null
  embedding_channels: null
  decoder: null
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
  time_attr: null
  strict_time: null
  time_window: null
  temporal_strategy: uniform
  weight_attr: null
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
  patience: null
  schedule: constant
  warmup_steps: 0
  plateau_factor: 0.8
  plateau_steps: 125
  clip_norm: null
  class_weights: null
  warm_start: null
  tensorboard: false
  refit: false
  label_delay: 0
  node_type: null
  edge_type: null
  negatives: uniform
  num_negatives: 1
  eval_negatives: null
