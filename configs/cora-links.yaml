# Which papers cite each other. Make the store from the folder of Cora's files:
#   salient convert data/cora data/cora-links --undirected --hold-out 0.05,0.1
version: 1
data:
  name: store
  path: data/cora-links
model:
  hidden_channels: 128
  dropout: 0.5
loader:
  fanout: [10, 10]
  eval_fanout: [-1, -1]
  batch_size: 512
train:
  task: link
  metric: roc_auc
  epochs: 10
  learning_rate: 0.003
