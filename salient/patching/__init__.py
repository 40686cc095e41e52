"""This package speeds up a PyG script without edits, for `salient.patch` and `salient run`."""
