# Who will write to whom, from earlier messages alone. Make the store with:
#   salient convert --edges CollegeMsg.txt --undirected --hold-out 0.1,0.1 data/collegemsg
version: 1
data:
  name: store
  path: data/collegemsg
model:
  name: GraphSAGE
  hidden_channels: 64
  decoder: mlp
loader:
  fanout: [20]
  batch_size: 1024
  temporal_strategy: last
  time_window: 604800  # A week, so that the model sees who is active.
train:
  task: link
  epochs: 8
