version: 1
seed: 0
device: cpu
data:
  name: store
  path: store
  host_cache: null
  source: null
  undirected: false
  self_loops: false
  dtype: float32
  reorder: false
  compress: null
  max_memory: null
model:
  name: GraphSAGE
  hidden_channels: 8
  dropout: 0.2
  args: null
loader:
  fanout:
  - 3
  - 3
  eval_fanout: null
  batch_size: 16
  sampling: neighbor
  shuffle_block: null
  num_workers: null
  prefetch_factor: null
  feature_cache: null
train:
  epochs: 3
  learning_rate: 0.02
  weight_decay: 0.0
  task: null
  metric: null
  precision: float32
  compile: false
  checkpoint_steps: 1000
