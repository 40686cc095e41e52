"""This package turns streams of nodes and edges into a store, in bounded memory."""
