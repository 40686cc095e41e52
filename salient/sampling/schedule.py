"""This module plans the launches that sample a batch on the device, and bounds their memory."""

from collections.abc import Mapping

from salient._checks import size_text
from salient._device import Device
from salient.graph.topology import EdgeType, NodeType, ends
from salient.kernels import TILE
from salient.kernels.sample import RUN_LENGTH, UNSEEN, Expansion
from salient.sampling.engine import Engine

_ZERO = 0


class Schedule:
    """A schedule lists the launches and buffer sizes for batches of at most `most_seeds` seeds.

    A request is one int64 tensor: the slots of the counts, then each type's seeds, then the state
    of the generator at the start of each run of draws.
    """

    def __init__(
        self, engine: Engine, most_seeds: Mapping[NodeType, int], cuts_last_hop: bool
    ) -> None:
        self.cuts_last_hop, self._num_nodes = cuts_last_hop, engine.topology.num_nodes
        num_nodes, indexes = engine.topology.num_nodes, engine.topology.indexes
        self.most_seeds = {key: most_seeds.get(key, 0) for key in num_nodes}
        self.most_nodes = dict(self.most_seeds)
        self.most_edges = dict.fromkeys(indexes, 0)
        self.num_slots = 1
        self.node_slots = {key: [_ZERO, self._new_slot()] for key in num_nodes}
        """These slots hold a type's node count: at first, with the seeds, and after each hop."""
        self.edge_slots = {key: [_ZERO] for key in indexes}
        self.loop_slots: dict[EdgeType, list[int]] = {key: [] for key in indexes}
        """These slots count each hop's self-loops."""
        self.expansions: list[tuple[EdgeType, Expansion]] = []
        self.runs: list[int] = []
        """This counts the runs of draws that are taken from each of the host sampler's streams."""

        self.capacities = [(sum(self.most_nodes.values()), 0)]
        """These are the most nodes and edges, of all types, with the seeds and after each hop."""

        frontier = self.most_seeds
        for hop in range(engine.hops):
            is_cut = cuts_last_hop and hop == engine.hops - 1
            latest = {key: slots[-1] for key, slots in self.node_slots.items()}
            reached = dict.fromkeys(num_nodes, 0)
            for edge_type, fanouts in engine.fanouts.items():
                source, target = ends(edge_type)
                most, num_edges = frontier[target] * fanouts[hop], indexes[edge_type].num_edges
                # Only replacement and repeated seeds can take an edge twice.
                if num_edges == 0 or (hop > 0 and not engine.options.replace):
                    most = min(most, num_edges)
                edge_slots = self.edge_slots[edge_type]
                edge_slots.append(self._new_slot() if most > 0 else edge_slots[-1])
                loops = self._new_slot()
                self.loop_slots[edge_type].append(loops)
                if most > 0:
                    before, latest[source] = latest[source], self._new_slot()
                    slots = *self.node_slots[target][-2:], before, latest[source]
                    slots += *edge_slots[-2:], loops
                    step = Expansion(
                        fanouts[hop], frontier[target], most, self.num_draws, is_cut, *slots
                    )
                    self.expansions.append((edge_type, step))
                self.runs.append(-(-most // RUN_LENGTH))
                self.most_edges[edge_type] += most
                reached[source] += most
            frontier = {key: min(count, num_nodes[key]) for key, count in reached.items()}
            if not is_cut:
                for key in num_nodes:
                    self.node_slots[key].append(latest[key])
                    bound = self.most_seeds[key] + num_nodes[key]
                    self.most_nodes[key] = min(self.most_nodes[key] + frontier[key], bound)
            self.capacities.append((sum(self.most_nodes.values()), sum(self.most_edges.values())))

        steps = [step for _, step in self.expansions]
        self.most_targets = max((step.most_targets for step in steps), default=0)
        self.most_picks = max((step.most_edges for step in steps if not step.is_cut), default=0)
        self.seed_starts: dict[NodeType, int] = {}
        self.states_start = self.num_slots
        for key, count in self.most_seeds.items():
            self.seed_starts[key] = self.states_start
            self.states_start += count
        self.request_size = self.states_start + 4 * sum(self.runs)

    @property
    def num_draws(self) -> int:
        return sum(self.runs) * RUN_LENGTH

    def require_memory(self, device: Device, fraction: float) -> None:
        """Raises unless an `Arena` fits in that fraction of the device's free memory."""
        nodes, edges = self.capacities[-1]
        advice = "Lower batch_size or num_neighbors, or use sample_on='host'."
        if nodes + edges + TILE >= UNSEEN:
            raise MemoryError(
                f"A batch could have {nodes + edges} nodes and edges, but the device's sampler "
                f"numbers them in 32 bits. {advice}"
            )
        size = 8 * (self.request_size + self.num_draws + self.most_targets + nodes)
        size += 16 * self.most_picks + (24 if self.cuts_last_hop else 16) * edges
        size += 4 * sum(self._num_nodes[key] for key, most in self.most_nodes.items() if most)
        if size > fraction * (free := device.free_bytes()):
            raise MemoryError(
                f"Sampling on the device needs {size_text(size)} for the largest possible batch, "
                f"but {device.device} has {size_text(free)} free. {advice}"
            )

    def _new_slot(self) -> int:
        self.num_slots += 1
        return self.num_slots - 1
