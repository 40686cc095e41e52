# Films for each user, judged by their latest ratings. docs/tutorial.md makes the store.
version: 1
data:
  name: store
  path: data/movielens
model:
  name: GraphSAGE
  hidden_channels: 64
  embed: true
loader:
  fanout: [20]
  eval_fanout: [-1]
  time_attr: ""  # Each user's ratings are split by time, but the users' are years apart.
train:
  task: link
  metric: recall@10
  negatives: in_batch
  epochs: 3
  learning_rate: 0.001
