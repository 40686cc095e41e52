"""This package implements `salient train`, and writes the run folder that inference reads."""
