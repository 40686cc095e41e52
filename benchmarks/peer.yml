# PyG on pyg-lib and torch-sparse, for the benchmarks and the differential tests.
name: salient-peer
channels:
  - conda-forge
dependencies:
  - python=3.11
  - pytorch=2.7.1=cpu*
  - pyg-lib
  - pytorch_sparse
  - lightgbm
  - pip
  - pip:
      - torch-geometric==2.8.1
