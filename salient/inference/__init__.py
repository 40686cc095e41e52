"""Applying a trained model to many nodes."""
