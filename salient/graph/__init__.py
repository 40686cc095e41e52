"""This package turns PyG's graphs into the index that the sampler reads."""
