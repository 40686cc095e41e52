"""A task defines what a model is trained for: its seeds, its loss and its scores."""
