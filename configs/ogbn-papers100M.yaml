# GraphSAGE with the settings of Kaler et al., MLSys 2022.
version: 1
data:
  name: ogbn-papers100M
  path: data/ogbn-papers100M
  undirected: true
  dtype: float16
model:
  hidden_channels: 256
  dropout: 0.5
loader:
  fanout: [15, 10, 5]
  eval_fanout: [20, 20, 20]
  batch_size: 1024
train:
  epochs: 25
  learning_rate: 0.003
