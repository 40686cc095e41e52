"""This module checks the `DataLoader` arguments, and gives them their meaning for threads."""

import numbers
import threading
from typing import Any

from torch.utils.data import DataLoader

from salient._checks import brief, flag, integer, optional_callable, warn
from salient.pipeline.options import count_workers

_FLAGS = ("shuffle", "drop_last", "pin_memory", "persistent_workers", "in_order")
_OTHERS = (
    *("batch_size", "sampler", "batch_sampler", "generator", "num_workers", "prefetch_factor"),
    *("timeout", "worker_init_fn", "multiprocessing_context", "pin_memory_device"),
)


def read_dataloader_options(given: dict[str, Any]) -> dict[str, Any]:
    """Checks a user's keyword arguments, and returns those for `DataLoader.__init__`."""
    options = dict(given)
    # Lightning passes these two back when it rebuilds a loader.
    if not isinstance(options.pop("dataset", None), range | None):
        warn("dataset has no effect, as in PyG: the seeds are the dataset.")
    collate_fn = options.pop("collate_fn", None)
    if collate_fn is not None and not isinstance(getattr(collate_fn, "__self__", None), DataLoader):
        warn("collate_fn has no effect, as in PyG. Use transform, or override the method.")
    if unknown := sorted(options.keys() - {*_FLAGS, *_OTHERS}):
        raise TypeError(f"The loader got an unexpected keyword argument {unknown[0]!r}.")

    for name in _FLAGS:
        if options.get(name) is not None:
            options[name] = flag(name, options[name])
    for name in ("batch_size", "prefetch_factor"):
        if options.get(name) is not None:
            options[name] = integer(name, options[name], least=1)
    for name in ("sampler", "batch_sampler"):
        if options.get(name) is not None and not _is_iterable(options[name]):
            raise TypeError(f"{name} must be iterable, but is {brief(options[name])}.")
    optional_callable("worker_init_fn", options.get("worker_init_fn"))

    options["num_workers"] = count_workers(options.get("num_workers"))
    options["timeout"] = _read_timeout(options.get("timeout", 0), options["num_workers"])
    if options.pop("multiprocessing_context", None) is not None:
        warn("multiprocessing_context has no effect, since the workers are threads.")
    if options.get("worker_init_fn") is not None and options["num_workers"] == 0:
        warn("worker_init_fn has no effect with num_workers=0.")
    if options.get("pin_memory_device"):
        warn("pin_memory_device has no effect, as in torch: the current accelerator is used.")
    return options


def _is_iterable(value: Any) -> bool:
    has_items = hasattr(value, "__iter__") or hasattr(value, "__getitem__")
    return has_items and getattr(value, "ndim", 1) != 0


def _read_timeout(timeout: Any, num_workers: int) -> float:
    if not isinstance(timeout, numbers.Real) or timeout < 0 or not timeout <= threading.TIMEOUT_MAX:
        raise ValueError(
            f"timeout must be a number of seconds, or 0 for none, but is {brief(timeout)}."
        )
    if timeout and num_workers == 0:
        raise ValueError("timeout needs worker threads, but num_workers is 0.")
    return timeout if isinstance(timeout, int) else float(timeout)
