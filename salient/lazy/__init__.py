"""This package implements `salient.accelerate`. It defers a model's tensor operations, computes
only the rows that are read, and fuses common patterns.

`docs/architecture.md` describes how the modules here fit together.
"""
