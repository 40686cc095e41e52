"""This package implements the `salient` command line."""
