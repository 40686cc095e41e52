"""Named and generated datasets."""
