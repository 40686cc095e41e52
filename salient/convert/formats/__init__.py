"""From the bytes of a file to a table of Arrow arrays. Nothing here knows of graphs."""
