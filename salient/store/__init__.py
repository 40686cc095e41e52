"""This package reads and writes stores, which hold a graph on disk. See docs/store-format.md."""
