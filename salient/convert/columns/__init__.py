"""From the cells of a column to ids, times, labels and features."""
