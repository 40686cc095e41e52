"""This module walks nested lists, tuples and dicts.

It uses a private module of torch, which it looks up only when called.
"""

from collections.abc import Callable
from typing import Any

import torch


def tree_leaves(tree: Any) -> list[Any]:
    return torch.utils._pytree.tree_leaves(tree)


def tree_map_only(kind: Any, function: Callable[[Any], Any], tree: Any) -> Any:
    return torch.utils._pytree.tree_map_only(kind, function, tree)
