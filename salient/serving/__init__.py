"""This package applies a trained model, for `salient infer` and `salient.load_run`."""
