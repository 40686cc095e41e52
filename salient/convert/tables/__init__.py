"""Graphs from users' own files: a table of edges, and perhaps one of nodes."""
