"""This package reads the cells of a column as ids, times, labels or features."""
