"""Answering with a trained model: `salient infer` and `salient.load_run`."""
