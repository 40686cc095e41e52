"""This module holds the device's buffers for sampling, and launches the kernels that fill them."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from salient._device import Device
from salient.graph.attributes import StoreKey
from salient.graph.minibatch import Neighborhood, Subgraph
from salient.graph.topology import EdgeType, Topology, ends
from salient.kernels import sample as kernels
from salient.sampling.schedule import Schedule


class Arena:
    """An arena holds the buffers in which the device samples one batch at a time."""

    def __init__(
        self,
        schedule: Schedule,
        topology: Topology,
        indexes: Mapping[EdgeType, kernels.KernelIndex],
        replace: bool,
        device: Device,
    ) -> None:
        self.schedule = schedule
        self._topology, self._indexes, self._replace = topology, indexes, replace
        self._device = device
        targets, picks = schedule.most_targets, schedule.most_picks

        def longs(*shape: int) -> Tensor:
            return device.empty(shape, torch.int64)

        def ints(*shape: int) -> Tensor:
            return device.empty(shape, torch.int32)

        self.request = longs(schedule.request_size).zero_()
        self.counts = self.request[: schedule.num_slots]
        self._draws = longs(schedule.num_draws)
        self._scratch = kernels.Scratch(longs(targets), longs(picks), ints(picks), ints(picks))
        self.nodes = {
            key: kernels.SampledNodes(
                longs(most), ints(topology.num_nodes[key] if most else 0).fill_(kernels.UNSEEN)
            )
            for key, most in schedule.most_nodes.items()
        }
        self.edges = {
            key: kernels.SampledEdges(
                ints(2, most), longs(most), longs(most) if schedule.cuts_last_hop else None
            )
            for key, most in schedule.most_edges.items()
        }
        if schedule.cuts_last_hop:
            count = schedule.most_nodes[None] + 1
            self._rows = ints(count).copy_(torch.arange(count, dtype=torch.int32, device="cpu"))

    def launch(self) -> None:
        """Samples what `request` asks for. The launches are the same whatever that is."""
        schedule, counts, nodes = self.schedule, self.counts, self.nodes
        if schedule.expansions:
            kernels.draw(self.request[schedule.states_start :], self._draws)
        for key, start in schedule.seed_starts.items():
            if len(seeds := self.request[start : start + schedule.most_seeds[key]]) > 0:
                kernels.enter_seeds(seeds, nodes[key], counts, schedule.node_slots[key][1])
        for edge_type, step in schedule.expansions:
            source, target = ends(edge_type)
            graph = self._indexes[edge_type], nodes[target], nodes[source], self.edges[edge_type]
            kernels.expand(step, *graph, self._draws, counts, self._scratch, self._replace)
        for key, slots in schedule.node_slots.items():
            if schedule.most_nodes[key] > 0:
                kernels.forget(nodes[key], counts, slots[-1])

    def copy_out(self, counts: list[int]) -> Subgraph:
        """Returns the latest subgraph, copied into tensors that the next launch leaves alone."""

        def hop_sizes(slots: list[int]) -> list[int]:
            return [counts[after] - counts[before] for before, after in itertools.pairwise(slots)]

        subgraph: Subgraph = {}
        dtype, kept = self._topology.id_dtype, -1 if self.schedule.cuts_last_hop else None
        for node_type, nodes in self.nodes.items():
            hops = hop_sizes(self.schedule.node_slots[node_type])
            subgraph[node_type, "n_id"] = self._copy(nodes.ids, sum(hops), dtype)
            subgraph[node_type, "num_sampled_nodes"] = hops
        for edge_type, edges in self.edges.items():
            hops = hop_sizes(self.schedule.edge_slots[edge_type][:kept])
            subgraph[edge_type, "edge_index"] = self._copy(edges.rows, sum(hops), dtype)
            subgraph[edge_type, "e_id"] = self._copy(edges.ids, sum(hops), torch.int64)
            subgraph[edge_type, "num_sampled_edges"] = hops
        return subgraph

    def self_loops(self, counts: list[int]) -> dict[StoreKey, Sequence[int]]:
        kept = -1 if self.schedule.cuts_last_hop else None
        slots = self.schedule.loop_slots.items()
        return {key: [counts[slot] for slot in by_hop[:kept]] for key, by_hop in slots}

    def copy_out_neighborhood(self, counts: list[int]) -> Neighborhood:
        schedule, edges = self.schedule, self.edges[None]
        nodes, size = counts[schedule.node_slots[None][-1]], counts[schedule.edge_slots[None][-1]]
        bounds = torch.searchsorted(edges.rows[1, :size], self._rows[: nodes + 1], out_int32=True)
        return self._copy(edges.source_ids, size, torch.int64), bounds

    def _copy(self, buffer: Any, size: int, dtype: torch.dtype) -> Tensor:
        return self._device.empty((*buffer.shape[:-1], size), dtype).copy_(buffer[..., :size])
