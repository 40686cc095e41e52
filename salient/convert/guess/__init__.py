"""This package makes a `Plan` from flags or a schema, or raises an error with the flag to pass."""
