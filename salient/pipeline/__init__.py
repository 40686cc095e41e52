"""This package runs an epoch: its plan, threads, buffers, device transfer and statistics."""
