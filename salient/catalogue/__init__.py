"""This package opens datasets by name, and generates synthetic ones."""
