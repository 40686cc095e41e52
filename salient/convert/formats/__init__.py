"""This package reads the bytes of a file as a table of Arrow arrays, and builds no graph."""
