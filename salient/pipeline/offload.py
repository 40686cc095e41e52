"""This module moves sampling and gathering to the device, as `sample_on` and `gather_on` ask."""

from collections.abc import Mapping, Sequence
from typing import Any

from salient._checks import warn
from salient.features import aggregation
from salient.features.cache import FeatureCache
from salient.features.slicer import is_on_disk
from salient.graph.attributes import Attribute, Key
from salient.graph.topology import NodeType
from salient.pipeline.accelerator import Accelerator
from salient.pipeline.coverage import Coverage, has_bounded_fanout
from salient.pipeline.options import DeviceOptions
from salient.sampling.engine import Engine, SubgraphSampler


class Offload:
    """An offload holds a loader's sampler and row sources on the device.

    It imports Triton only if the options ask for kernels.
    """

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
        coverage: Coverage,
        most_seeds: Mapping[NodeType, int],
        attributes: Sequence[Attribute],
        caches: Mapping[Key, FeatureCache],
        *,
        may_change: bool,
    ) -> tuple[SubgraphSampler | None, dict[Key, Any]]:
        """Returns the device's sampler, if any, and its row sources and aggregator for an epoch.

        The host does whatever these leave out.
        """
        if not self._is_asked_for:
            return None, {}
        on_disk = [
            attribute
            for attribute in attributes
            if is_on_disk(attribute, caches.get(attribute.key))
        ]
        attributes = [
            attribute
            for attribute in attributes
            if not is_on_disk(attribute, caches.get(attribute.key))
        ]
        if self._gather_on == "device":
            for attribute in on_disk:
                warn(
                    f"gather_on='device' leaves {attribute.label} to the host, which reads its "
                    "file."
                )
        # Only workers that sample can read a file ahead.
        if self._sample_on == "auto" and (on_disk or coverage.sampling is not None):
            self._sampler, self._is_refused = None, True
        if self._sample_on != "host" and not self._is_refused:
            try:
                coverage.require_sampling()
                self._place_sampler(engine, most_seeds)
                if self._gather_on != "host" and (may_change or not self._sources):
                    self._place_rows(engine, attributes, caches)
                return self._sampler, dict(self._sources)
            except Exception as error:
                self.release()
                if self._sample_on == "device":
                    raise
                self._is_refused = True
                if not isinstance(error, ImportError | MemoryError | ValueError):
                    warn(f"sample_on='auto' uses the host, since a kernel failed: {error}")
        if self._gather_on == "device" and (may_change or not self._sources):
            self.require_kernels("gather_on='device'")
            self._place_rows(engine, attributes, caches)
        return None, dict(self._sources)

    def release(self) -> None:
        self._sampler = None
        self._sources: dict[Key, Any] = {}
        self._is_refused = False

    def _place_sampler(self, engine: Engine, most_seeds: Mapping[NodeType, int]) -> None:
        self.require_kernels("sample_on='device'")
        from salient.sampling.device import DeviceSampler

        if self._sampler is None or self._sampler.engine is not engine:
            self._sampler = None  # This frees its memory before the new one takes any.
            self._sampler = DeviceSampler(
                engine,
                self._device,
                most_seeds,
                cuts_last_hop=self._aggregate is not None,
                may_fall_back=self._sample_on == "auto",
            )

    def _place_rows(
        self, engine: Engine, attributes: Sequence[Attribute], caches: Mapping[Key, FeatureCache]
    ) -> None:
        from salient.features.device import DeviceAggregator, DeviceRows

        before = self._sources  # They keep memory locked for their successors.
        self._sources = {
            attribute.key: DeviceRows(
                attribute, caches.get(attribute.key), self._device, before.get(attribute.key)
            )
            for attribute in attributes
        }
        x = next((attribute for attribute in attributes if attribute.key == (None, "x")), None)
        # The device would read a row over the link for each edge, and add a hub's edges one by one.
        is_near = x is not None and not self._sources[x.key].is_over_link
        if x is not None and self._aggregate is not None and is_near and has_bounded_fanout(engine):
            earlier, is_mean = before.get(aggregation.KEY), self._aggregate == "mean"
            self._sources[aggregation.KEY] = DeviceAggregator(
                x, caches.get(x.key), self._device, earlier, is_mean
            )
        if self._sample_on == "auto" and not before:
            for source in self._sources.values():
                source.compile()

    def require_kernels(self, asked: str) -> None:
        """Raises an error that names the option `asked`, unless Triton's kernels can run."""
        try:
            from salient.kernels import ARE_INTERPRETED
        except ImportError as error:
            raise ImportError(
                f"{asked} needs Triton, which comes with torch's CUDA builds: {error}."
            ) from error
        if (reason := self._device.why_no_kernels(ARE_INTERPRETED)) is not None:
            raise ValueError(f"{asked} {reason}.")
