"""This module tells the loaders, the trainer and the profiler what work the device can do."""

from collections.abc import Mapping
from dataclasses import dataclass

from torch_geometric.sampler.base import SubgraphType

from salient._limits import MOST_DEVICE_FANOUT
from salient.sampling.engine import Engine
from salient.sampling.seeding import LinkSeeding, Seeding


@dataclass(frozen=True)
class Coverage:
    """A coverage names what keeps the device from sampling, and from capturing a step.

    A field is None if nothing stands in the way.
    """

    sampling: str | None = None
    capture: str | None = None

    @classmethod
    def of(cls, seeding: Seeding, *, has_parts: bool, hook: str | None = None) -> "Coverage":
        engine = seeding.engine
        if has_parts:
            return cls("an x in parts", "an x in parts")
        if hook is not None or engine is None:
            obstacle = hook or "a custom sampler"
            return cls(obstacle, obstacle)
        beyond_capture = {
            "links as seeds": isinstance(seeding, LinkSeeding),
            "a graph with types": engine.topology.is_hetero,
        }
        sampling = _first(_beyond_sampling(engine))
        return cls(sampling, _first(beyond_capture) or sampling)

    def require_sampling(self) -> None:
        if self.sampling is not None:
            raise ValueError(
                f"sample_on='device' does not cover {self.sampling}. Use sample_on='auto' or "
                "'host', with gather_on='device' to gather there."
            )

    def require_capture(self, option: str) -> None:
        if self.capture is not None:
            raise ValueError(f"{option} does not cover {self.capture}.")


def has_bounded_fanout(engine: Engine) -> bool:
    counts = [count for hops in engine.fanouts.values() for count in hops]
    return all(0 <= count <= MOST_DEVICE_FANOUT for count in counts)


def _beyond_sampling(engine: Engine) -> dict[str, bool]:
    """Maps each option that the device cannot sample, as users spell it, to whether it is set."""
    options, kind = engine.options, engine.options.subgraph_type
    return {
        "time_attr": options.is_temporal,
        "weight_attr": options.weight_attr is not None,
        "disjoint=True": options.disjoint,
        "sampling='labor'": options.sampling == "labor",
        f"subgraph_type={kind.value!r}": kind != SubgraphType.directional,
        "sample_direction='backward'": engine.relations.is_backward,
        "exclude_seed_edges=True": options.exclude_seed_edges,
        f"num_neighbors outside 0 to {MOST_DEVICE_FANOUT}": not has_bounded_fanout(engine),
    }


def _first(obstacles: Mapping[str, bool]) -> str | None:
    return next((name for name, is_present in obstacles.items() if is_present), None)
