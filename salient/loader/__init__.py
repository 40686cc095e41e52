"""The two loaders, and the assembly of PyG's batches."""
