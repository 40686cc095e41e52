"""Reading `sample_on` and `gather_on`, and holding what they put on the device."""

from collections.abc import Mapping, Sequence
from typing import Any

from salient._checks import choice, warn
from salient.features import aggregation
from salient.features.cache import FeatureCache
from salient.features.slicer import is_on_disk
from salient.graph.attributes import Attribute, Key
from salient.graph.topology import NodeType
from salient.pipeline.accelerator import Accelerator
from salient.sampling.engine import Engine, SubgraphSampler

SAMPLING_SIDES = "host", "device", "auto"


class Offload:
    """Imports Triton only when it is asked for."""

    def __init__(
        self, sample_on: Any, gather_on: Any, aggregate: Any, device: Accelerator | None
    ) -> None:
        self._aggregate = aggregate
        self._sample_on = choice("sample_on", sample_on, SAMPLING_SIDES)
        self._gather_on = gather_on
        if gather_on is not None:
            choice("gather_on", gather_on, ("host", "device"))
        self.is_asked_for = sample_on != "host" or gather_on == "device"
        if self.is_asked_for and device is None:
            asked = "gather_on='device'" if sample_on == "host" else f"sample_on={sample_on!r}"
            raise ValueError(f"{asked} needs device, to say which.")
        self._device: Any = device
        self._sampler: Any
        self.release()

    @property
    def sampled_on(self) -> str:
        return "host" if self._sampler is None else "device"

    def choose(
        self,
        engine: Engine,
        hook: str | None,
        most_seeds: Mapping[NodeType, int],
        attributes: Sequence[Attribute],
        caches: Mapping[Key, FeatureCache],
    ) -> tuple[SubgraphSampler | None, dict[Key, Any]]:
        """The device's sampler, row sources and aggregator for an epoch. The host does the rest."""
        if not self.is_asked_for:
            return None, {}
        on_disk = [each for each in attributes if is_on_disk(each, caches.get(each.key))]
        attributes = [each for each in attributes if not is_on_disk(each, caches.get(each.key))]
        for each in on_disk if self._gather_on == "device" else ():
            warn(f"gather_on='device' leaves {each.label} to the host, which reads its file.")
        if self._sample_on == "auto" and on_disk:  # Only workers that sample can read ahead.
            self._sampler, self._is_refused = None, True
        if self._sample_on != "host" and not self._is_refused:
            try:
                self._place_sampler(engine, hook, most_seeds)
                if self._gather_on != "host":
                    self._place_rows(attributes, caches)
                return self._sampler, dict(self._sources)
            except (ImportError, MemoryError, ValueError):
                self.release()
                if self._sample_on == "device":
                    raise
                self._is_refused = True
        if self._gather_on == "device":
            self.require_kernels("gather_on='device'")
            self._place_rows(attributes, caches)
        return None, dict(self._sources)

    def release(self) -> None:
        self._sampler = None
        self._sources: dict[Key, Any] = {}
        self._is_refused = False

    def _place_sampler(
        self, engine: Engine, hook: str | None, most_seeds: Mapping[NodeType, int]
    ) -> None:
        if (option := hook or engine.host_only_option()) is not None:
            raise ValueError(
                f"sample_on='device' does not cover {option}. Use sample_on='auto' or 'host', "
                "with gather_on='device' to gather there."
            )
        self.require_kernels("sample_on='device'")
        from salient.sampling.device import DeviceSampler

        if self._sampler is None or self._sampler.engine is not engine:
            self._sampler = None  # First, to free its memory.
            self._sampler = DeviceSampler(
                engine,
                self._device,
                most_seeds,
                cuts_last_hop=self._aggregate is not None,
                may_fall_back=self._sample_on == "auto",
            )

    def _place_rows(
        self, attributes: Sequence[Attribute], caches: Mapping[Key, FeatureCache]
    ) -> None:
        from salient.features.device import DeviceAggregator, DeviceRows

        before = self._sources  # They keep memory locked for their successors.
        self._sources = {
            each.key: DeviceRows(each, caches.get(each.key), self._device, before.get(each.key))
            for each in attributes
        }
        for x in attributes:
            if self._aggregate is not None and x.key == (None, "x"):
                self._sources[aggregation.KEY] = DeviceAggregator(
                    x,
                    caches.get(x.key),
                    self._device,
                    before.get(aggregation.KEY),
                    self._aggregate == "mean",
                )

    def require_kernels(self, asked: str) -> None:
        try:
            from salient.kernels import ARE_INTERPRETED
        except ImportError as error:
            raise ImportError(
                f"{asked} needs Triton, which comes with torch's CUDA builds: {error}."
            ) from error
        if (reason := self._device.why_no_kernels(ARE_INTERPRETED)) is not None:
            raise ValueError(f"{asked} {reason}.")
