"""This module finds the rule for a torch function, under any of the names by which it can be
called."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from salient.lazy.operation import Operation

Rule = Callable[[Operation], Any]
_NAMESPACES = torch, Tensor, F, torch.linalg, torch.special


class RuleEntry(NamedTuple):
    name: str
    rule: Rule
    out_of_place: Callable[..., Any] | None = None
    """If the function works in place, this is the one that returns the same values instead."""


_entries: dict[Any, RuleEntry] = {}


def rule(names: str) -> Callable[[Rule], Rule]:
    """Registers a rule for functions, methods and properties, and for their forms in place.

    A name such as `pyg::softmax_csr` is an operator of a library that may be loaded later.
    """

    def register(function: Rule) -> Rule:
        for name in names.split():
            if "::" in name:
                _entries[name] = RuleEntry(name, function)
            for namespace in _NAMESPACES:
                if (found := getattr(namespace, name, None)) is None:
                    continue
                key = found if callable(found) else getattr(found, "__get__", name)
                _entries[key] = RuleEntry(name, function)
                if (in_place := getattr(namespace, f"{name}_", None)) is not None:
                    _entries[in_place] = RuleEntry(name, function, found)
        return function

    return register


def add_rule(function: Callable[..., Any], name: str, found: Rule) -> None:
    _entries[function] = RuleEntry(name, found)


def find_rule(function: Any) -> RuleEntry | None:
    if isinstance(function, torch._ops.OpOverloadPacket):
        return _entries.get(function._qualified_op_name)
    return _entries.get(function)
