"""This module implements a model that reads its neighbours' ages, counts and edge features."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import LayerNorm, Linear, Module, ModuleList, Parameter

from salient._checks import integer
from salient.nn.activation import ReluDropout
from salient.nn.aggregation import working_dtype
from salient.nn.neighbors import Neighbors, bounds_of
from salient.nn.softmax_means import softmax_means
from salient.nn.typed import by_type, node_stores, typed_layers, untyped

EDGE_INPUTS = ("edge_attr", "edge_weight", "edge_history")
"""The model reads these attributes of the edges, side by side."""

# Each head weighs an event by its age and by its rank among the latest. The decays start at these.
_AGE_DECAYS, _RANK_DECAYS = (0.0, 0.5, 1.5, 0.0), (0.0, 0.5, 0.5, 2.0)
_TIME_CHANNELS, _MOST_LOG_AGE = 2, 10.0


class TemporalSAGE(Module):
    """This is GraphSAGE for events, on a graph with `node_time`, `edge_time`, or neither.

    A message is a hidden layer over the source's row, the edge's features and the event's age at
    the seed's time. Each edge type gives a node the number of its messages and four weighted means,
    which learn how fast to forget.

    Args:
        in_channels: The width of `x`, or a dict of them by node type. With 0 there is no `x`.
        hidden_channels: The width of the messages and of the nodes' rows.
        num_layers: The number of layers, which must equal the batches' number of hops.
        out_channels: The width of the output, which defaults to `hidden_channels`.
        dropout: The chance that training zeroes an entry of a layer's output.
        metadata: The node types and the edge types, if the graph has any.
        edge_channels: The width of `edge_attr`, `edge_weight` and `edge_history` together, or a
            dict of them by edge type.
        time_scale: Ages are counted in this many units of the times. A day suits most data.
    """

    time_scale: Tensor

    def __init__(
        self,
        in_channels: Any,
        hidden_channels: int,
        num_layers: int,
        out_channels: int | None = None,
        dropout: float = 0.1,
        metadata: Any = None,
        edge_channels: Any = 0,
        time_scale: float = 86_400,
    ) -> None:
        super().__init__()
        widths, hidden = by_type(in_channels), integer("hidden_channels", hidden_channels, least=1)
        self.num_layers = integer("num_layers", num_layers, least=1)
        self.node_types = list(widths)
        self.edge_types = [None] if metadata is None else sorted(metadata[1])
        if not isinstance(edge_channels, dict):
            edge_channels = dict.fromkeys(self.edge_types, edge_channels)
        self.edge_channels, self.in_channels = edge_channels, widths
        self.activation = ReluDropout(dropout)
        self.register_buffer("time_scale", torch.tensor(float(time_scale)))
        self.roots, self.norms, self.messages = ModuleList(), ModuleList(), ModuleList()
        for depth in range(num_layers):
            inputs = {key: max(width, 1) if depth == 0 else hidden for key, width in widths.items()}
            self.roots.append(ModuleList(Linear(width, hidden) for width in inputs.values()))
            self.norms.append(ModuleList(LayerNorm(hidden) for _ in inputs))
            self.messages.append(
                ModuleList(
                    EventMessages(
                        inputs[None if key is None else key[0]], edge_channels.get(key, 0), hidden
                    )
                    for key in self.edge_types
                )
            )
        self.hidden, self.output = Linear(hidden, hidden), Linear(hidden, out_channels or hidden)

    def forward(self, batch: Any) -> Any:
        """Returns a row for each seed of `batch`, in a dict by node type if the batch has types."""
        return untyped({key: self.output(rows) for key, rows in self._states(batch).items()})

    def embed(self, batch: Any) -> Any:
        """Returns the last hidden state of the seeds of `batch`."""
        return untyped(self._states(batch))

    def _states(self, batch: Any) -> dict[Any, Tensor]:
        stores, dtype = node_stores(batch), working_dtype(self.hidden.weight)
        x = {
            key: stores[key].x.to(dtype)
            if width
            else stores[key].n_id.new_zeros(1, dtype=dtype).expand(len(stores[key].n_id), 1)
            for key, width in self.in_channels.items()
        }
        events: dict[Any, tuple[Tensor, Tensor]] = {}
        for depth, (counts, neighbors) in enumerate(typed_layers(batch, self.num_layers)):
            roots: Any = self.roots[depth]
            norms: Any = self.norms[depth]
            messages: Any = self.messages[depth]
            root_rows = {
                key: roots[self.node_types.index(key)](x[key][:count])
                for key, count in counts.items()
            }
            totals = dict(root_rows)
            for key, edges in neighbors.items():
                if key not in events:  # Later layers use a prefix of the first layer's edges.
                    events[key] = self.read_events(batch, key, edges)
                inputs, ages = (rows[: len(edges.sources)] for rows in events[key])
                source, target = (None, None) if key is None else (key[0], key[2])
                message = messages[self.edge_types.index(key)]
                totals[target] = totals[target] + message(x[source], inputs.to(dtype), ages, edges)
            x = {
                key: root_rows[key] + self.activation(norms[self.node_types.index(key)](total))
                for key, total in totals.items()
            }
        return {key: self.hidden(rows).relu() for key, rows in x.items()}

    def read_events(self, batch: Any, edge_type: Any, edges: Neighbors) -> tuple[Tensor, Tensor]:
        """Returns the inputs of `edges`, and the logarithms of their ages and their ranks by age.

        `edges` must be the first edges of `edge_type` in `batch`.
        """
        store, source = (
            (batch, batch) if edge_type is None else (batch[edge_type], batch[edge_type[0]])
        )
        count = len(edges.sources)
        times = [store.edge_time[:count]] if "edge_time" in store else []
        if "node_time" in source:
            times.append(source.node_time[edges.sources])
        ages = edges.sources.new_zeros((count, 2), dtype=torch.float32)
        if times and (seed_times := _seed_times(batch)) is not None:
            trees = source.batch[edges.sources] % len(seed_times)
            elapsed = seed_times[trees].double() - torch.stack(times).amax(0)
            ages[:, 0] = (elapsed.clamp(min=0) / self.time_scale).log1p().clamp(max=_MOST_LOG_AGE)
            ages[:, 1] = _ranks(ages[:, 0], edges).log1p()
        columns: Sequence[Tensor] = [ages[:, :1] / 3 - 1, (-ages[:, :1]).exp()]
        if self.edge_channels.get(edge_type):
            given = [
                store[name][:count].reshape(count, -1) for name in EDGE_INPUTS if name in store
            ]
            columns = [*columns, *(rows.float() for rows in given)]
        return torch.cat(list(columns), 1), ages


class EventMessages(Module):
    """This computes what one edge type adds to its targets in one layer."""

    def __init__(self, in_channels: int, edge_channels: int, channels: int) -> None:
        super().__init__()
        self.of_source = Linear(in_channels, channels)
        self.of_edge = Linear(_TIME_CHANNELS + edge_channels, channels, bias=False)
        self.decays = Parameter(torch.tensor([_AGE_DECAYS, _RANK_DECAYS]))
        self.of_means = Linear(len(_AGE_DECAYS) * channels, channels, bias=False)
        self.of_count = Linear(1, channels, bias=False)
        torch.nn.init.uniform_(self.of_count.weight, -0.1, 0.1)

    def forward(self, x: Tensor, inputs: Tensor, ages: Tensor, edges: Neighbors) -> Tensor:
        """Returns a row for each target of `edges`, whose sources' rows are in `x`."""
        messages = self._messages(x, edges.sources, inputs)
        # On a GPU, the host would have to wait to learn which targets have events.
        if not x.is_cpu or len(messages) > edges.num_targets:
            return self._from_events(messages, ages, edges)
        reached, targets = edges.targets.unique_consecutive(return_inverse=True)
        if len(reached) == len(messages):
            rows = self._from_single_events(messages)
        else:
            among_reached = Neighbors(edges.sources, targets, bounds_of(targets, len(reached)))
            rows = self._from_events(messages, ages, among_reached)
        if len(rows) == edges.num_targets:
            return rows
        return rows.new_zeros(edges.num_targets, rows.size(1)).index_add_(0, reached, rows)

    def _from_events(self, messages: Tensor, ages: Tensor, edges: Neighbors) -> Tensor:
        """Returns each target's row, from its messages' weighted means and their number."""
        with torch.autocast(ages.device.type, enabled=False):
            dtype = torch.promote_types(ages.dtype, self.decays.dtype)
            logits = ages.to(dtype) @ -self.decays.to(dtype)
        means = softmax_means(messages, logits, edges)
        log_counts = edges.bounds.diff().unsqueeze(1).to(means.dtype).log1p()
        rows: Tensor = self.of_means(means) + self.of_count(log_counts)
        return rows

    def _from_single_events(self, messages: Tensor) -> Tensor:
        """Returns the rows of targets that have one event each, as with a foreign key.

        Every head's mean is then the one message, so their weights can be added up beforehand.
        """
        weight = self.of_means.weight.unflatten(1, (len(_AGE_DECAYS), -1)).sum(1)
        return F.linear(messages, weight, self.of_count.weight[:, 0] * math.log(2))

    def _messages(self, x: Tensor, sources: Tensor, inputs: Tensor) -> Tensor:
        if x.size(1) < self.of_source.out_features:  # Narrow rows are cheaper to gather first.
            rows = torch.cat([x.index_select(0, sources), inputs], 1)
            weight = torch.cat([self.of_source.weight, self.of_edge.weight], 1)
            return F.linear(rows, weight, self.of_source.bias).relu_()
        messages: Tensor = self.of_source(x).index_select(0, sources)
        weight = self.of_edge.weight.to(messages.dtype)
        return messages.addmm_(inputs.to(messages.dtype), weight.T).relu_()


def _seed_times(batch: Any) -> Tensor | None:
    """Returns the times of the batch's seed nodes or seed links, or None if it has none."""
    found = (store.get(name) for store in batch.stores for name in ("seed_time", "edge_label_time"))
    return next((times for times in found if times is not None), None)


def _ranks(log_ages: Tensor, edges: Neighbors) -> Tensor:
    """Counts, for each edge, the more recent edges that have the same target."""
    keys = edges.targets.double() * (2 * _MOST_LOG_AGE) + log_ages
    return (torch.searchsorted(keys.sort().values, keys) - edges.bounds[edges.targets]).float()
