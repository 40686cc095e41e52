"""Speeding a PyG script up without editing it: `salient.patch` and `salient run`."""
