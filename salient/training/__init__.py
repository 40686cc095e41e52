"""What `salient train` runs, and the run folder that `salient infer` reads."""
