"""Running an epoch: its plan, worker threads, buffers, device transfer and statistics."""
