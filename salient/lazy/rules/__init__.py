"""This package holds the rules by which torch functions are deferred. A function that has no rule
runs at once.

A rule takes an `Operation`, establishes which rows each row of the result depends on, and returns
what the function would. Importing a module of rules registers them.
"""

from salient.lazy.rules import graph, rowwise, shapes, sparse
from salient.lazy.rules.registry import find_rule

__all__ = ["find_rule", "graph", "rowwise", "shapes", "sparse"]
