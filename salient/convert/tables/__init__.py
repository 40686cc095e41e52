"""This package converts tables into a store by following a `Plan`. Nothing here guesses."""
