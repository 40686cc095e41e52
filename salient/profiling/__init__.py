"""This package finds where training spends its time, and which settings spend the least."""
