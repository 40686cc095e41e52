"""This module defines the task of predicting classes or numbers on edges, such as ratings."""

from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from salient.graph.graph import Graph
from salient.graph.overlaps import SPLITS
from salient.graph.topology import ends
from salient.sampling.options import SamplingOptions
from salient.sampling.seeding import Seeding
from salient.training.config import Config
from salient.training.tasks.decoders import Decoder, make_decoder
from salient.training.tasks.edges import EdgeTask
from salient.training.tasks.labelled import LabelledTask
from salient.training.tasks.messages import HISTORY, MessageGraph
from salient.training.tasks.scaling import Scaling, fit_scaling, standardized
from salient.training.tasks.seeds import Seeds
from salient.training.tasks.targets import Targets
from salient.training.tasks.task import LINK_KEYS, Scorer, store_of


class EdgeLabelTask(LabelledTask, EdgeTask):
    """This task predicts `edge_label` for the edges of one type."""

    name = "edge_label"

    def __init__(self, graph: Graph, config: Config, record: dict[str, Any] | None) -> None:
        EdgeTask.__init__(self, graph, config, record)
        self._refuse(*LINK_KEYS)
        self.stored_labels = graph._columns("edges", self.links.type).get("labels")
        self._feature_scaling: Scaling | None = None
        if record is not None:
            self._adopt(Targets(**record["targets"]))
            self._feature_scaling = record.get("feature_scaling")
            return
        labels = [self._labels(split) for split in SPLITS if self.has(split)]
        targets = Targets.of("edge_label", torch.cat(labels), None, self._class_names)
        self._adopt(targets.fitted(labels[0], config.train))
        if config.model.edge_features and (features := self.seeds("train").features) is not None:
            self._feature_scaling = fit_scaling(features)

    @property
    def record(self) -> dict[str, Any]:
        return super().record | {
            "targets": asdict(self.targets),
            "feature_scaling": self._feature_scaling,
        }

    def examples(self, split: str) -> Seeds:
        seeds, names = super().examples(split), ("edge_attr", "edge_weight")
        given = [self.links.attribute(split, name) for name in names]
        columns = [
            torch.as_tensor(rows).reshape(len(seeds), -1).float()
            for rows in given
            if rows is not None
        ]
        features = torch.cat(columns, 1) if columns and self.config.model.edge_features else None
        has_labels = self.links.attribute(split, "edge_label") is not None
        return replace(seeds, labels=self._labels(split) if has_labels else None, features=features)

    def seeds(self, split: str) -> Seeds:
        self._labels(split)  # This raises if the split has no labels.
        return super().seeds(split)

    def decoder(self) -> Decoder:
        edge_channels = 0 if self._feature_scaling is None else len(self._feature_scaling[0])
        return make_decoder(
            self.config.model.decoder or "mlp", self.out_channels, self.width, edge_channels
        )

    def training_seeds(self, sampling: SamplingOptions, device: torch.device) -> Seeding:
        seeds: Any = self.seeds("train")
        self._weights = self.targets.class_weights(
            self.config.train.class_weights, seeds.labels, device
        )
        features = self._decoded_features(seeds)
        self._features = None if features is None else features.to(device)
        return self._seeding(seeds, sampling)

    def losses(self, forward: Callable[..., Any], batch: Any) -> Tensor:
        y = store_of(batch, self.links.type).edge_label
        return self.targets.losses(forward(batch, self._decode), y, self._weights)

    def outputs(self, seeds: Seeds, scorer: Scorer) -> Tensor:
        return self.ranker(scorer).outputs(seeds.nodes, seeds.times, self._decoded_features(seeds))

    def _check_can_rank(self) -> None:
        self._decoded_features(Seeds(np.empty((2, 0), np.int64)))
        if (self.targets.name, self.width) != ("regression", 1):
            raise ValueError(
                f"Ranking needs one number for each link, but the labels are {self.targets.name} "
                f"with {self.width} outputs."
            )

    def _decoded_features(self, seeds: Seeds) -> Tensor | None:
        """Returns the links' standardised features, or None if the decoder reads none."""
        if self._feature_scaling is None:
            return None
        if seeds.features is None:
            raise ValueError(
                "The model reads each edge's own features, which a pair of ids lacks. Convert the "
                "new edges with --like and --test-edges, and pass --nodes test."
            )
        return standardized(seeds.features, self._feature_scaling)

    def _decode(self, decoder: Any, out: Any, batch: Any) -> Any:
        store = store_of(batch, self.links.type)
        rows = [self._rows_at(out, batch, end, store.edge_label_index[end]) for end in (0, 1)]
        return (
            decoder(*rows)
            if self._features is None
            else decoder(*rows, self._features[store.input_id])
        )

    def _add_label_history(self, messages: MessageGraph, splits: tuple[str, ...]) -> None:
        """Gives each edge its own label as history, and the label of the edge that it reverses."""
        edges = messages.edges(self.links.type)
        history = torch.zeros(edges.links.shape[1], self.width + 1)
        if "edge_label" in edges.attributes:
            history = self.targets.as_history(edges.attributes["edge_label"], self._class_names)
        keys = edges.flipped().keys()
        # Among edges with equal keys, a labelled one comes first.
        order = np.lexsort((1 - history[:, -1].numpy(), keys))
        for edge_type in messages.edge_types:
            columns = [history] if edge_type == self.links.type else []
            if ends(edge_type) == self.links.ends[::-1]:
                wanted = messages.edges(edge_type).keys()
                rows = order[np.minimum(keys.searchsorted(wanted, sorter=order), len(keys) - 1)]
                columns.append(history[rows] * torch.from_numpy(keys[rows] == wanted).unsqueeze(1))
            if columns:
                messages.set_attribute(edge_type, HISTORY, torch.cat(columns, 1))

    def _labels(self, split: str) -> Tensor:
        count = self.links.index.num_edges if split == "train" else self.links.links(split).shape[1]
        y = self.links.attribute(split, "edge_label")
        if y is None or y.shape[:1] != (count,):
            raise ValueError(
                f"The task edge_label needs an edge_label for each of the {split} links. Convert "
                "the graph with --edge-label COLUMN."
            )
        return torch.as_tensor(y)
