"""This module lists the settings that tuning may change, and the values that it tries for each."""

import enum
import functools
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from salient.convert.options import CODEC
from salient.pipeline.options import DEFAULT_PREFETCH
from salient.profiling.search import Move
from salient.profiling.situation import Encoding, Situation, size_setting
from salient.store.manifest import DTYPES
from salient.training.config import Config

_PREFETCH_DEPTHS = 1, 2, 4
_SHUFFLE_BLOCKS = 16, 256
_CACHE_DIVISORS = 4, 2, 1


class Lossy(str, enum.Enum):
    """These settings may change the trained model, so tuning tries them only
    if they are allowed."""

    FLOAT16 = "float16"
    BFLOAT16 = "bfloat16"
    INT8 = "int8"
    LABOR = "labor"
    SHUFFLE_BLOCK = "shuffle_block"


@dataclass(frozen=True)
class Choice:
    """A choice has a value for every tunable setting. Each field is named after its config key."""

    num_workers: int
    host_cache: str | None
    feature_cache: float | str | None
    prefetch_factor: int
    sampling: str
    shuffle_block: int | None
    dtype: str
    reorder: bool
    compress: str | None

    @classmethod
    def given_in(cls, situation: Situation) -> "Choice":
        """Returns the choice that the user's config and store already make."""
        loader, store = situation.config.loader, situation.store
        return cls(
            situation.cores if loader.num_workers is None else loader.num_workers,
            situation.config.data.host_cache,
            loader.feature_cache,
            loader.prefetch_factor or DEFAULT_PREFETCH,
            loader.sampling,
            loader.shuffle_block,
            **asdict(Encoding("float32") if store is None else store.encoding),
        )

    @property
    def encoding(self) -> Encoding:
        return Encoding(self.dtype, self.reorder, self.compress)

    def changes_from(self, other: "Choice") -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if value != getattr(other, key)}

    def config(self, situation: Situation, store: Path | None) -> Config:
        """Returns the user's config with this choice's changes.

        If the choice has another encoding than the user's store, `store` is a copy in that
        encoding.
        """
        config, changes = situation.config, self.changes_from(Choice.given_in(situation))
        encoding = {key: changes.pop(key) for key in asdict(self.encoding) if key in changes}
        data = replace(config.data, host_cache=changes.pop("host_cache", self.host_cache))
        if store is not None:
            # Only an OGB dataset's config says how its store was made.
            data = replace(data, path=str(store), **({} if data.name == "store" else encoding))
        if self.num_workers == 0:
            changes["prefetch_factor"] = None
        return replace(config, data=data, loader=replace(config.loader, **changes))


def plan_values(
    situation: Situation, allowed: Collection[Lossy]
) -> tuple[dict[str, Sequence[Any]], dict[str, str]]:
    """Returns each setting's values in the order of trial, and why other settings are left out.

    Settings that need a new store come last, since they take the most time.
    """
    loader, cores = situation.config.loader, situation.cores
    powers = (2**power for power in range(cores.bit_length()))
    plan: dict[str, Sequence[Any] | str] = {
        "num_workers": sorted({0, *powers, cores, 2 * cores}),
        "host_cache": _host_caches(situation),
        "feature_cache": _device_caches(situation),
        "prefetch_factor": _PREFETCH_DEPTHS,
        "sampling": _if_allowed(Lossy.LABOR, allowed, [loader.sampling, "labor"]),
        "shuffle_block": _if_allowed(
            Lossy.SHUFFLE_BLOCK, allowed, [loader.shuffle_block, *_SHUFFLE_BLOCKS]
        ),
    }
    if (store := situation.store) is None:
        plan["dtype, reorder, compress"] = f"{situation.config.data.name} is not a store"
    else:
        plan["dtype"] = _dtypes(store.encoding.dtype, allowed)
        plan["reorder"] = store.encoding.reorder, True
        plan["compress"] = None, store.encoding.compress or CODEC
    values = {key: entry for key, entry in plan.items() if not isinstance(entry, str)}
    reasons = {key: entry for key, entry in plan.items() if isinstance(entry, str)}
    return dict(values), reasons


def axis(setting: str, values: Sequence[Any]) -> list[Move[Choice]]:
    """Returns the search's moves for one setting: one for each of `values`."""
    return [functools.partial(_moved, setting, value) for value in values]


def _moved(setting: str, value: Any, choice: Choice) -> Choice:
    choice = replace(choice, **{setting: value})
    # Without workers nothing is prefetched, so all depths are one choice.
    return choice if choice.num_workers else replace(choice, prefetch_factor=DEFAULT_PREFETCH)


def _if_allowed(option: Lossy, allowed: Collection[Lossy], values: list[Any]) -> list[Any] | str:
    return values if option in allowed else f"it is lossy, and needs --allow {option.value}"


def _host_caches(situation: Situation) -> list[str | None] | str:
    """Returns the sizes of host cache to try, or the reason to try none."""
    if (store := situation.store) is None:
        return f"{situation.config.data.name} is not a store"
    if not (situation.is_streamed or store.encoding.compress):
        return "the features fit in memory"
    most = min(situation.feature_bytes, situation.memory_bytes)
    sizes: list[str | None] = [size_setting(most // divisor) for divisor in _CACHE_DIVISORS]
    return [*sizes, None] if situation.features_fit else sizes


def _device_caches(situation: Situation) -> list[float | str | None] | str:
    """Returns the sizes of device cache to try, or the reason to try none."""
    if situation.free_device_bytes is None:
        has_cache = situation.config.loader.feature_cache is not None
        return [None] if has_cache else "the device is the CPU"
    # As with "auto", the model keeps the other half.
    most = situation.free_device_bytes // 2
    if situation.feature_bytes <= most:
        return [None, *(1 / divisor for divisor in _CACHE_DIVISORS)]
    return [None, *(size_setting(most // divisor) for divisor in _CACHE_DIVISORS)]


def _dtypes(present: str, allowed: Collection[Lossy]) -> list[str] | str:
    """Returns the dtypes of features to try, or the reason to try none."""
    dtype = DTYPES[present]
    narrower = [
        option
        for option in (Lossy.FLOAT16, Lossy.BFLOAT16, Lossy.INT8)
        if dtype.is_floating_point and DTYPES[option.value].itemsize < dtype.itemsize
    ]
    if not narrower:
        return f"there is none narrower for features of {present}"
    if not (names := [option.value for option in narrower if option in allowed]):
        return f"it is lossy, and needs --allow {' or '.join(option.value for option in narrower)}"
    return [present, *names]
