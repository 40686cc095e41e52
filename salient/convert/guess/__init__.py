"""From flags or a schema, and the files, to a `Plan` or an error that names the flag to pass."""
