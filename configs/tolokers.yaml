version: 1
data:
  name: tolokers
  path: data/tolokers
model:
  hidden_channels: 64
  dropout: 0.2
loader:
  fanout: [15, 10]
  eval_fanout: [20, 20]
  batch_size: 256
train:
  epochs: 30
  learning_rate: 0.01
  metric: roc_auc
