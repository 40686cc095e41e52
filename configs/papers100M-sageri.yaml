# GraphSAGE-RI as in Kaler et al. (MLSys 2022), who trained on 16 GPUs and report 66.3% test accuracy.
version: 1
data:
  name: ogbn-papers100M
  path: data/ogbn-papers100M
  undirected: true
  dtype: float16
model:
  name: SAGERI
  hidden_channels: 1024
  dropout: 0.1
loader:
  fanout: [12, 12, 12]
  eval_fanout: [100, 100, 100]
  batch_size: 1024
train:
  epochs: 25
  learning_rate: 0.002
  schedule: plateau
  plateau_factor: 0.8
  plateau_steps: 125
