"""From seeds to a sampled subgraph."""
