"""Graphs to train on."""
