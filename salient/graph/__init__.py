"""Topology: the index that the sampler reads, and how PyG's graphs become one."""
