"""The node and link datasets of the Open Graph Benchmark (Hu et al., 2020)."""
