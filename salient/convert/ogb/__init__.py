"""This package converts the Open Graph Benchmark's node and link datasets (Hu et al., 2020)."""
