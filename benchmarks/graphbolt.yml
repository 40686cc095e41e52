# DGL's GraphBolt, the peer of sampling="labor". It needs an older torch than salient supports.
channels:
  - conda-forge
dependencies:
  - python=3.11
  - dgl=2.3.0
  - pytorch=*=cpu*
  - numpy<2
  - pandas
  - pydantic
  - pyyaml
  - torchdata<0.10
