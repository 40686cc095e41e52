"""The device's buffers for sampling one batch at a time, and the launches that fill them."""

import itertools
from collections.abc import Mapping

import torch
from torch import Tensor

from salient._checks import size_text
from salient._device import Device
from salient.graph.minibatch import Subgraph
from salient.graph.topology import EdgeType, Topology, ends
from salient.kernels import TILE
from salient.kernels import sample as kernels
from salient.sampling.schedule import Schedule

_ADVICE = "Lower batch_size or num_neighbors, or use sample_on='host'."


class Arena:
    def __init__(
        self,
        schedule: Schedule,
        topology: Topology,
        indexes: Mapping[EdgeType, kernels.Index],
        replace: bool,
        device: Device,
    ) -> None:
        self.schedule = schedule
        self._topology, self._indexes, self._replace = topology, indexes, replace
        self._device = device
        steps = [step for _, step in schedule.expansions]
        targets = max((step.most_targets for step in steps), default=0)
        picks = max((step.most_edges for step in steps), default=0)
        self._require(targets, picks)

        def longs(*shape: int) -> Tensor:
            return device.empty(shape, torch.int64)

        def ints(*shape: int) -> Tensor:
            return device.empty(shape, torch.int32)

        self.request = longs(schedule.request_size).zero_()
        self.counts = self.request[: schedule.num_slots]
        self._draws = longs(schedule.num_draws)
        self._scratch = kernels.Scratch(longs(targets), longs(picks), ints(picks), ints(picks))
        self._nodes = {
            key: kernels.SampledNodes(
                longs(most), ints(topology.num_nodes[key] if most else 0).fill_(kernels.UNSEEN)
            )
            for key, most in schedule.most_nodes.items()
        }
        self._edges = {
            key: kernels.SampledEdges(ints(2, most), longs(most))
            for key, most in schedule.most_edges.items()
        }

    def launch(self) -> None:
        """Samples what `request` asks for. The launches are the same whatever that is."""
        schedule, counts, nodes = self.schedule, self.counts, self._nodes
        if schedule.expansions:
            kernels.draw(self.request[schedule.states_start :], self._draws)
        for key, start in schedule.seed_starts.items():
            if len(seeds := self.request[start : start + schedule.most_seeds[key]]) > 0:
                kernels.enter_seeds(seeds, nodes[key], counts, schedule.node_slots[key][1])
        for edge_type, step in schedule.expansions:
            source, target = ends(edge_type)
            graph = self._indexes[edge_type], nodes[target], nodes[source], self._edges[edge_type]
            kernels.expand(step, *graph, self._draws, counts, self._scratch, self._replace)
        for key, slots in schedule.node_slots.items():
            if schedule.most_nodes[key] > 0:
                kernels.forget(nodes[key], counts, slots[-1])

    def copy_out(self, counts: list[int]) -> Subgraph:
        """The latest result, in tensors of its own."""

        def hop_sizes(slots: list[int]) -> list[int]:
            return [counts[after] - counts[before] for before, after in itertools.pairwise(slots)]

        def copy(buffer: Tensor, size: int, dtype: torch.dtype) -> Tensor:
            return self._device.empty((*buffer.shape[:-1], size), dtype).copy_(buffer[..., :size])

        subgraph: Subgraph = {}
        dtype = self._topology.id_dtype
        for node_type, nodes in self._nodes.items():
            hops = hop_sizes(self.schedule.node_slots[node_type])
            subgraph[node_type, "n_id"] = copy(nodes.ids, sum(hops), dtype)
            subgraph[node_type, "num_sampled_nodes"] = hops
        for edge_type, edges in self._edges.items():
            hops = hop_sizes(self.schedule.edge_slots[edge_type])
            subgraph[edge_type, "edge_index"] = copy(edges.rows, sum(hops), dtype)
            subgraph[edge_type, "e_id"] = copy(edges.ids, sum(hops), torch.int64)
            subgraph[edge_type, "num_sampled_edges"] = hops
        return subgraph

    def _require(self, targets: int, picks: int) -> None:
        schedule, num_nodes = self.schedule, self._topology.num_nodes
        nodes, edges = sum(schedule.most_nodes.values()), sum(schedule.most_edges.values())
        if nodes + edges + TILE >= kernels.UNSEEN:
            raise MemoryError(
                f"A batch could have {nodes + edges} nodes and edges, but the device's sampler "
                f"numbers them in 32 bits. {_ADVICE}"
            )
        size = 8 * (schedule.request_size + schedule.num_draws + targets + nodes)
        size += 16 * (picks + edges)
        size += 4 * sum(num_nodes[key] for key, most in schedule.most_nodes.items() if most)
        if size > (free := self._device.free_bytes()):
            raise MemoryError(
                f"Sampling on the device needs {size_text(size)} for the largest possible batch, "
                f"but {self._device.device} has {size_text(free)} free. {_ADVICE}"
            )
