"""This package applies a trained model to many nodes."""
