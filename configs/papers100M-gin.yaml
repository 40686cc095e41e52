# GIN as in Kaler et al. (MLSys 2022), who trained on 16 GPUs and report 65.4% test accuracy.
version: 1
data:
  name: ogbn-papers100M
  path: data/ogbn-papers100M
  undirected: true
  dtype: float16
model:
  name: GIN
  hidden_channels: 256
  dropout: 0.5
loader:
  fanout: [20, 20, 20]
  eval_fanout: [20, 20, 20]
  batch_size: 512
train:
  epochs: 25
  learning_rate: 0.01
  schedule: plateau
  plateau_factor: 0.8
  plateau_steps: 125
