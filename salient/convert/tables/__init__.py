"""From a `Plan` to a store. Nothing here guesses."""
