"""This package samples a subgraph around a batch's seeds, on the host or on the device."""
