"""This module checks users' arguments. An error names the argument, its value and the rule."""

import inspect
import numbers
import os
import re
import reprlib
import warnings
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

INT64_MAX = 2**63 - 1
_SIZE = re.compile(r"(\d+(?:\.\d*)?|\.\d+) *(?:([KMGT])(i)?)?B", re.IGNORECASE)
_PACKAGE = Path(__file__).parent


def brief(value: Any) -> str:
    """Returns a short description of a value, for a message."""
    if isinstance(value, Tensor | np.ndarray) and value.ndim > 0:
        is_dense = getattr(value, "layout", torch.strided) == torch.strided
        return f"a {'' if is_dense else 'sparse '}{value.dtype} array of shape {list(value.shape)}"
    return reprlib.repr(value)


def integer(name: str, value: Any, least: int = -INT64_MAX, most: int = INT64_MAX) -> int:
    number = value.item() if isinstance(value, Tensor) and value.ndim == 0 else value
    if isinstance(number, bool) or not isinstance(number, numbers.Integral):
        raise TypeError(f"{name} must be an integer, but is {brief(value)}.")
    if int(number) < least:
        raise ValueError(f"{name} must be at least {least}, but is {number}.")
    if int(number) > most:
        raise ValueError(f"{name} must be at most {most}, but is {number}.")
    return int(number)


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, int | np.bool_ | None) or value not in (None, 0, 1):
        raise TypeError(f"{name} must be True or False, but is {brief(value)}.")
    return bool(value)


def choice(name: str, value: Any, allowed: Sequence[str]) -> str:
    if not isinstance(value, str) or value not in allowed:
        raise ValueError(f"{name} must be one of {list(allowed)}, but is {brief(value)}.")
    return value


def optional_callable(name: str, value: Any) -> None:
    if value is not None and not callable(value):
        raise TypeError(f"{name} must be callable or None, but is {brief(value)}.")


def byte_size(name: str, value: Any) -> int:
    """Returns the number of bytes in a size such as "4GB" or "512 MiB"."""
    match = _SIZE.fullmatch(value.strip()) if isinstance(value, str) else None
    if match is None:
        raise ValueError(f"{name} must be a size such as '4GB' or '512MiB', but is {brief(value)}.")
    number, prefix, binary = match.groups()
    power = "KMGT".index(prefix.upper()) + 1 if prefix else 0
    return int(Decimal(number) * (1024 if binary else 1000) ** power)


def fraction_or_size(name: str, value: Any, most: float, allowed: str) -> float | int:
    """Returns a float for a fraction from 0 to `most`, and an int for a size in bytes.

    `allowed` describes the fractions in the error message.
    """
    if isinstance(value, str):
        return byte_size(name, value)
    if (
        isinstance(value, bool)
        or not isinstance(value, numbers.Real)
        or not 0 <= float(value) <= most
    ):
        raise ValueError(f"{name} must be a size such as '4GB', {allowed}, but is {brief(value)}.")
    return float(value)


def user_path(path: str | os.PathLike[str]) -> Path:
    """Returns the path with `~` expanded. `Path.expanduser` would raise for a name such as ~old."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def size_text(size: float) -> str:
    power = min(max(len(str(int(size))) - 1, 0) // 3, 4)
    return f"{size / 1000**power:.3g} {('B', 'KB', 'MB', 'GB', 'TB')[power]}"


def warn(message: str) -> None:
    """Warns, and points at the line of the user's code that led here."""
    level, frame = 1, inspect.currentframe()
    while frame is not None and Path(frame.f_code.co_filename).is_relative_to(_PACKAGE):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, stacklevel=level)
