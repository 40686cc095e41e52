"""Reading `sample_on` and `gather_on`, and holding what they put on the device."""

from collections.abc import Mapping, Sequence
from typing import Any

from salient._checks import warn
from salient.features import aggregation
from salient.features.cache import FeatureCache
from salient.features.slicer import is_on_disk
from salient.graph.attributes import Attribute, Key
from salient.graph.topology import NodeType
from salient.pipeline.accelerator import Accelerator
from salient.pipeline.options import DeviceOptions
from salient.sampling.engine import Engine, SubgraphSampler

ON_DEVICE = "sample_on='device'"


class NotCoveredError(ValueError):
    """The device cannot do what was asked. A caller may name the request in its own terms."""

    def __init__(self, asked: str, reason: str, remedy: str = "") -> None:
        super().__init__(asked, reason, remedy)
        self.asked, self.reason, self._remedy = asked, reason, remedy

    def __str__(self) -> str:
        return f"{self.asked} {self.reason}. {self._remedy}".strip()


class Offload:
    """Imports Triton only when it is asked for."""

    def __init__(self, options: DeviceOptions, device: Accelerator | None) -> None:
        self._sample_on, self._gather_on = options.sample_on, options.gather_on
        self._aggregate, self._is_asked_for = options.aggregate, options.uses_kernels
        self._device: Any = device
        self._sampler: Any
        self.release()

    @property
    def sampled_on(self) -> str:
        return "host" if self._sampler is None else "device"

    def choose(
        self,
        engine: Any,
        hook: str | None,
        most_seeds: Mapping[NodeType, int],
        attributes: Sequence[Attribute],
        caches: Mapping[Key, FeatureCache],
    ) -> tuple[SubgraphSampler | None, dict[Key, Any]]:
        """The device's sampler, row sources and aggregator for an epoch. The host does the rest."""
        if not self._is_asked_for:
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
            remedy = "Use sample_on='auto' or 'host', with gather_on='device' to gather there."
            raise NotCoveredError(ON_DEVICE, f"does not cover {option}", remedy)
        self.require_kernels(ON_DEVICE)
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
            raise NotCoveredError(asked, reason)
