"""What the tasks whose seeds are links share."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from salient._arrays import Array
from salient._checks import brief
from salient.graph.graph import Graph
from salient.graph.topology import NodeType
from salient.inference.calling import rows_of
from salient.sampling.engine import Engine
from salient.sampling.links import LinkSeeds
from salient.sampling.options import SamplingOptions
from salient.sampling.seeding import LinkSeeding, Seeding
from salient.training.config import Config
from salient.training.tasks.decoders import Decoder, make_decoder
from salient.training.tasks.ranking import Ranker
from salient.training.tasks.seed_links import SeedLinks
from salient.training.tasks.task import PARTS, Scorer, Task, rows_for, store_of


class EdgeTask(Task):
    noun = "links"
    width: int
    """Of the decoder's output."""
    _usual_decoder: str

    def __init__(self, graph: Graph, config: Config, record: dict[str, Any] | None) -> None:
        super().__init__(graph, config)
        named, time_attr = config.train.edge_type, config.loader.time_attr
        if record is not None:
            named, time_attr = record["edge_type"], record["time_attr"] or ""
        self.links = SeedLinks(graph, named, time_attr, config.loader.time_window)
        self.out_channels = config.model.hidden_channels
        self.neighbors = config.loader.neighbors(self.links.time_attr)
        if config.loader.strict_time is None:  # What happens together with a link is not its past.
            self.neighbors = replace(self.neighbors, strict_time=self.links.has_edge_times)

    @property
    def record(self) -> dict[str, Any]:
        edge_type = self.links.type and list(self.links.type)
        return {"name": self.name, "edge_type": edge_type, "time_attr": self.links.time_attr}

    def times(self, node_type: NodeType, nodes: Array) -> Array | None:
        return self.links.now(len(nodes))

    def embedded_type(self, argument: str, named: str | None) -> NodeType:
        if named not in (None, *self.links.ends):
            ends = f"the types {list(self.links.ends)}" if self.links.type else "nodes of no type"
            raise ValueError(f"{argument} is {brief(named)}, but the links join {ends}.")
        return named or self.links.ends[0]

    def new_links(self, ranker: Ranker, sources: Array, k: int) -> tuple[Array, Array]:
        """The best targets that each source has no link to in any part, and their scores."""
        if self.targets is not None and (self.targets.name, self.width) != ("regression", 1):
            raise ValueError(
                f"Ranking needs one number for each link, but the labels are {self.targets.name} "
                f"with {self.width} outputs."
            )
        return ranker.top_k(sources, self.links.now(len(sources)), k, PARTS)

    def decoder(self) -> Decoder:
        name = self.config.model.decoder or self._usual_decoder
        return make_decoder(name, self.out_channels, self.width)

    def ranker(self, scorer: Scorer) -> Ranker:
        def encode(end: int, nodes: Array, times: Array | None) -> Tensor:
            rows = scorer.encode(self.links.ends[end], nodes, times)
            return rows_for(rows, len(nodes), self.out_channels)

        return Ranker(self.links, encode, scorer.decoder, scorer.ranks, scorer.device)

    def count_seeds(self, batch: Any) -> int:
        return len(store_of(batch, self.links.type).input_id)

    def protocol(self) -> str:
        if (name := self.links.time_attr) is None:
            return "all training edges carry messages"
        relation = "before" if self.neighbors.strict_time else "by"
        return f"training edges carry messages if their {name} is {relation} the link's"

    def cautions(self) -> Iterator[str]:
        yield from super().cautions()
        if self.links.attribute("train", "edge_attr") is not None:
            yield "The decoder reads only a link's two ends, and not its own edge_attr."

    def _seeding(
        self,
        links: Array,
        times: Array | None,
        sampling: SamplingOptions,
        *,
        labels: Tensor | None = None,
        neg_sampling: Any = None,
    ) -> Seeding:
        sampling = replace(sampling, exclude_seed_edges=not self._is_hidden_by_time())
        engine = Engine.of(self.graph, sampling)
        seeds = LinkSeeds.read(engine.topology, self.links.type, links, labels, times, None)
        return LinkSeeding(seeds, engine, neg_sampling)

    def _is_hidden_by_time(self) -> bool:
        """Then earlier edges between a link's ends are fair history, as they are in scoring."""
        links = self.links
        reverses = self.graph._topology.reverse_types(links.type)
        are_timed = all(links.time_attr in store_of(self.graph, key) for key in reverses)
        return links.has_edge_times and self.neighbors.strict_time and are_timed

    def _rows_at(self, out: Any, batch: Any, end: int, places: Tensor) -> Tensor:
        """The model's rows for those of the batch's seeds at that end of its links."""
        node_type = self.links.ends[end]
        count = store_of(batch, node_type).num_sampled_nodes[0]
        if self.links.ends[0] != self.links.ends[1] and not isinstance(out, dict):
            raise ValueError(f"The model must return a dict with rows for {self.links.ends}.")
        rows = rows_for(rows_of(out, node_type), count, self.out_channels)
        return torch.nn.functional.embedding(places, rows)
