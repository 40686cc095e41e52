"""What `salient train` runs."""
