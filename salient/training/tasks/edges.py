"""This module has the base class of the tasks whose seeds are links."""

import functools
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from salient._arrays import Array
from salient._checks import brief
from salient.graph.graph import Graph
from salient.graph.overlaps import SPLITS
from salient.graph.topology import NodeType
from salient.inference.calling import rows_of
from salient.sampling.engine import Engine
from salient.sampling.links import LinkSeeds
from salient.sampling.options import SamplingOptions
from salient.sampling.seeding import LinkSeeding, Seeding
from salient.training.config import Config
from salient.training.tasks.item_knn import KnnTerm
from salient.training.tasks.periods import Periods
from salient.training.tasks.ranking import Ranker
from salient.training.tasks.seed_links import SeedLinks
from salient.training.tasks.seeds import Seeds
from salient.training.tasks.task import Scorer, Task, rows_for, store_of


class EdgeTask(Task):
    """This task's seeds are links of one type, whose outputs a decoder computes from both ends."""

    noun = "links"

    def __init__(self, graph: Graph, config: Config, record: dict[str, Any] | None) -> None:
        Task.__init__(self, graph, config)
        named, time_attr = config.train.edge_type, config.loader.time_attr
        if record is not None:
            named, time_attr = record["edge_type"], record["time_attr"] or ""
        self.links = SeedLinks(graph, named, time_attr)
        if record is None and graph.link_split and not any(map(self.links.has, SPLITS[1:])):
            self.links.links("valid")  # This raises, since only other types are held out.
        self.seed_types, self.out_channels = self.links.ends, config.model.hidden_channels
        self._sampling = config.loader.neighbors(self.links.time_attr)
        if config.loader.strict_time is None:  # Events at a link's own time are not its past.
            self._sampling = replace(self._sampling, strict_time=self.links.has_edge_times)
        self._refuse("train.node_type", "train.label_delay")
        self._last_ranker: tuple[Scorer, Ranker] | None = None

    @property
    def record(self) -> dict[str, Any]:
        edge_type = None if self.links.type is None else list(self.links.type)
        return {"name": self.name, "edge_type": edge_type, "time_attr": self.links.time_attr}

    def has(self, split: str) -> bool:
        return self.links.has(split)

    def examples(self, split: str) -> Seeds:
        links, ids = self.links.links(split), self.links.attribute(split, "edge_id")
        stored = self.links.attribute(split, "edge_time")
        times = None if stored is None else torch.as_tensor(stored)
        return Seeds(links, self.links.times(split, links), edge_ids=ids, stored_times=times)

    def outputs(self, seeds: Seeds, scorer: Scorer) -> Tensor:
        return self.ranker(scorer).outputs(seeds.nodes, seeds.times)

    def embedded_type(self, argument: str, named: str | None) -> NodeType:
        if named not in (None, *self.links.ends):
            ends = f"the types {list(self.links.ends)}" if self.links.type else "nodes of no type"
            raise ValueError(f"{argument} is {brief(named)}, but the links join {ends}.")
        return named or self.links.ends[0]

    def top_k(self, sources: Array | str, k: int, scorer: Scorer) -> tuple[Array, Array, Array]:
        """Returns the sources, their best targets with no link in any split, and the scores."""
        if isinstance(sources, str):
            raise ValueError(f"These nodes have no {sources} split. To choose some, pass --ids.")
        self._check_can_rank()
        times = self.times(self.seed_types[0], sources, scorer.before)
        best, scores = self.ranker(scorer).top_k(sources, times, k, SPLITS)
        return sources, best, self.predictions(torch.from_numpy(scores)).numpy()

    def ranker(self, scorer: Scorer) -> Ranker:
        """Returns the scorer's ranker, which is reused since it caches embeddings."""

        def encode(end: int, nodes: Array, times: Array | None) -> Tensor:
            rows = scorer.encode(self.links.ends[end], nodes, times)
            return rows_for(rows, len(nodes), self.out_channels)

        if (last := self._last_ranker) is None or last[0] is not scorer:
            links, knn = self.links.before(scorer.before), self._knn_term(scorer)
            ranker = Ranker(
                links, encode, scorer.decoder, scorer.ranks, scorer.device, self._periods, knn
            )
            self._last_ranker = last = scorer, ranker
        return last[1]

    @functools.cached_property
    def _periods(self) -> Periods:
        changes_constantly = self._reads_events or self.config.loader.time_window is not None
        return Periods(
            self.links, None if changes_constantly else self.all_times(self.scoring_graph)
        )

    def _knn_term(self, scorer: Scorer) -> KnnTerm | None:
        """Returns what item-kNN adds to the scores, or None if the task does not use it."""
        return None

    def _check_can_rank(self) -> None:
        """Raises an error if the task's outputs cannot be used to rank targets."""
        return

    def count_seeds(self, batch: Any) -> int:
        return len(store_of(batch, self.links.type).input_id)

    def protocol(self) -> str:
        if (name := self.links.time_attr) is None:
            return "all training edges carry messages"
        relation = "before" if self.neighbors.strict_time else "by"
        is_all = (
            self.config.train.history and self.links.has_edge_times and self.neighbors.strict_time
        )
        edges = "all edges, held-out ones too," if is_all else "training edges"
        return f"{edges} carry messages if their {name} is {relation} the link's"

    def _seeding(
        self, seeds: Seeds, sampling: SamplingOptions, neg_sampling: Any = None
    ) -> Seeding:
        sampling = replace(sampling, exclude_seed_edges=not self._is_hidden_by_time())
        engine = Engine.of(self.training_graph, sampling)
        links = LinkSeeds.read(
            engine.topology, self.links.type, seeds.nodes, seeds.labels, seeds.times, None
        )
        return LinkSeeding(links, engine, neg_sampling)

    def _is_hidden_by_time(self) -> bool:
        """Tells whether temporal sampling already hides each seed link and its reverses.

        If so, earlier edges between a link's ends need not be excluded, just as in scoring.
        """
        links = self.links
        reverses = self.graph._topology.reverse_types(links.type)
        are_timed = all(links.time_attr in store_of(self.graph, key) for key in reverses)
        return links.has_edge_times and self.neighbors.strict_time and are_timed

    def _rows_at(self, out: Any, batch: Any, end: int, places: Tensor) -> Tensor:
        """Returns the model's rows at `places` among the batch's seed nodes at one end."""
        node_type = self.links.ends[end]
        count = store_of(batch, node_type).num_sampled_nodes[0]
        if self.links.ends[0] != self.links.ends[1] and not isinstance(out, dict):
            raise ValueError(f"The model must return a dict with rows for {self.links.ends}.")
        rows = rows_for(rows_of(out, node_type), count, self.out_channels)
        return torch.nn.functional.embedding(places, rows)
