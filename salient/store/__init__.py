"""A graph on disk, in the layout that the sampler reads. See docs/store-format.md."""
