"""The node property datasets of the Open Graph Benchmark (Hu et al., 2020)."""
