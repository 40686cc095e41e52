"""Where a batch's rows come from."""
