"""What the imitation cards have been asked to do. These are counts, and never times."""

from collections import Counter

totals = Counter()
"""Launches, waits of the host, and bytes that were moved, by name."""
longest_loops = Counter()
"""For each kernel, the most turns of its loops that one thread has taken."""
narrowest_loads = {}
"""For each kernel and argument, the fewest bytes that a thread has loaded at once."""


def reset():
    for counts in (totals, longest_loops, narrowest_loads):
        counts.clear()
