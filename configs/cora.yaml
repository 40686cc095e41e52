version: 1
data:
  name: cora
  path: data/cora
model:
  hidden_channels: 64
  dropout: 0.5
loader:
  fanout: [10, 10]
  eval_fanout: [-1, -1]
  batch_size: 32
train:
  epochs: 30
  learning_rate: 0.01
  weight_decay: 0.0005
