# MovieLens (Harper and Konstan, 2015). Put this beside its CSV files, and run:
#   salient convert --schema movielens.yaml --undirected data/movielens
nodes:
  user:
  movie: {file: movies.csv, id: movieId, categorical: [genres]}
edges:
  - type: [user, rates, movie]
    file: ratings.csv
    src: userId
    dst: movieId
    time: timestamp
    label: rating
    label_kind: number
    hold_out: [0.1, 0.1]
    per_source: true
