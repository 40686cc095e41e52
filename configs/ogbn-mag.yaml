# Only papers have features, so authors, institutions and fields get learned embeddings.
version: 1
data:
  name: ogbn-mag
  path: data/ogbn-mag
  undirected: true
  dtype: float16
model:
  hidden_channels: 256
  embedding_channels: 128
  dropout: 0.5
loader:
  fanout: [10, 10]
  eval_fanout: [20, 20]
  batch_size: 1024
train:
  epochs: 10
  learning_rate: 0.003
