"""The native core. Arrays of ids are one-dimensional, int32 or int64, with any stride.

Every call that may take long releases the GIL.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

from numpy.typing import NDArray

_Array: TypeAlias = NDArray[Any]

class Csc:
    def __init__(
        self, offsets: _Array, sources: _Array, edge_ids: _Array | None, num_sources: int
    ) -> None: ...
    def check(self) -> None:
        """Raises what the sampler would, if any offset or id is out of range."""

def first_descent(ids: _Array, /) -> int:
    """The first i with ids[i] < ids[i - 1], or -1."""

def group_by_target(
    sources: _Array,
    targets: _Array,
    offsets: _Array,
    grouped_sources: _Array,
    edge_ids: _Array,
    threads: int,
    /,
) -> None:
    """Fills the last three arrays by a stable sort on the targets."""

def order_by_time(
    index: Csc,
    times: _Array,
    by_source: bool,
    ordered_sources: _Array,
    ordered_edge_ids: _Array,
    ordered_times: _Array,
    threads: int,
    /,
) -> None:
    """Fills the last three arrays by a stable sort of each target's edges on their times."""

def accumulate_weights(index: Csc, weights: _Array, totals: _Array, threads: int, /) -> None:
    """Fills `totals` with the running total of each target's weights."""

def find_links(index: Csc, sources: _Array, targets: _Array, found: _Array, /) -> None:
    """Fills the booleans `found` with whether each link is an edge."""

def order_links(sources: _Array, targets: _Array, num_targets: int, distinct: bool, /) -> _Array:
    """Positions by target and then source; with `distinct`, of first copies only."""

class Relation:
    def __init__(
        self,
        source_type: int,
        target_type: int,
        index: Csc,
        fanouts: Sequence[int],
        times: _Array | None,
        weights: tuple[_Array, _Array] | None,
    ) -> None: ...

class Options:
    def __init__(
        self,
        *,
        hops: int,
        replace: bool,
        labor: bool,
        disjoint: bool,
        induced: bool,
        newest: bool,
        strict_time: bool,
        time_window: int | None,
        max_size: int,
        layerwise: bool = False,
    ) -> None: ...

class Sampler:
    """Holds scratch space and its last result, so it serves one thread at a time."""

    def __init__(
        self, num_nodes: Sequence[int], relations: Sequence[Relation], options: Options, /
    ) -> None: ...
    def sample(
        self,
        seeds: Sequence[tuple[int, _Array]],
        seed_times: _Array | None,
        excluded: Sequence[tuple[_Array, _Array]],
        random_key: int,
        cuts_last_hop: bool = False,
    ) -> tuple[list[list[int]], list[list[int]], int]:
        """Returns each hop's size for every node type and every relation, and the edges cut."""

    def write(
        self,
        nodes: Sequence[tuple[_Array, _Array | None]],
        edges: Sequence[tuple[_Array, _Array, _Array]],
        tree_labels: _Array | None,
        neighbors: tuple[_Array, _Array] | None = None,
    ) -> None:
        """Copies the last result to (ids, trees), (source rows, target rows, edge ids) and, if its
        last hop was cut, (source ids, bounds)."""

def walk_nodes(outgoing: Csc, count: int, length: int, random_key: int, /) -> _Array:
    """This and the next three choose a subgraph's nodes; see csrc/sample/node_choice.h."""

def edge_sources(outgoing: Csc, count: int, random_key: int, /) -> _Array: ...
def edge_ends(
    outgoing: Csc, incoming: Csc, totals: _Array, count: int, random_key: int, /
) -> _Array: ...
def neighborhoods(
    incoming: Csc,
    seeds: _Array,
    depth: int,
    fanout: int,
    replace: bool,
    max_size: int,
    random_key: int,
    /,
) -> tuple[_Array, _Array, _Array]:
    """Returns the nodes, the bounds of each seed's, and each seed's own place among them."""

class Inducer:
    """Holds scratch space and its last result, so it serves one thread at a time."""

    def __init__(self, index: Csc, max_size: int, /) -> None: ...
    def induce(self, nodes: _Array, bounds: _Array, sorts: bool, /) -> int:
        """Finds the edges within each of the subgraphs that `bounds` divide, and counts them."""

    def write(self, sources: _Array, targets: _Array, edge_ids: _Array, /) -> None: ...

class HgtSample:
    def nodes(self, node_type: int, /) -> _Array: ...
    def num_edges(self, relation: int, /) -> int: ...
    def write(self, relation: int, sources: _Array, targets: _Array, ids: _Array, /) -> None: ...

def sample_hgt(
    num_nodes: Sequence[int],
    relations: Sequence[Relation],
    counts: Sequence[Sequence[int]],
    seed_type: int,
    seeds: _Array,
    random_key: int,
    /,
) -> HgtSample:
    """`counts` has each node type's number of nodes to take in each hop."""

class Leap:
    def __init__(self, run_length: int, /) -> None: ...
    def write_states(self, random_key: int, runs: Sequence[int], out: _Array, /) -> None:
        """Fills the uint64 `out` with the generator's four words at the start of each run.

        `runs` has their number for each of the sampler's streams: hop by hop, then by relation.
        """

class StridedRows:
    def __init__(self, array: _Array, axis: int, /) -> None: ...

def gather(jobs: Sequence[tuple[StridedRows, _Array, _Array]], threads: int, /) -> None:
    """For each (source, ids, out), copies those rows to the contiguous `out`."""

def move_rows(source: _Array, ids: _Array, out: _Array, positions: _Array, threads: int, /) -> None:
    """`out[positions] = source[ids]`, for contiguous matrices of bytes."""

def empty_pages(size: int, /) -> _Array:
    """Uninitialised bytes, on huge pages where the system allows."""

def restore_rows(
    codes: _Array, shifts: _Array, scales: _Array, out: _Array, threads: int, /
) -> None:
    """Fills `out` with the bits of float16((code + shift) * scale). The arrays are flat."""

class IdTable:
    """Numbers distinct strings in the order of their arrival, for one thread at a time."""

    def __len__(self) -> int: ...
    @property
    def memory(self) -> int: ...
    def look_up(self, content: _Array, offsets: _Array, adds: bool, out: _Array, /) -> None:
        """Writes each string's number. A new one gets the next if `adds`, and otherwise -1."""

    def strings(self) -> tuple[_Array, _Array]:
        """Copies of their bytes and their offsets."""

def map_file(descriptor: int, size: int, writable: bool, huge_pages: bool, /) -> _Array:
    """The file's bytes, copy-on-write if `writable`. Otherwise a write kills the process."""

class ExtentReader:
    """Borrows an open file, and serves one thread at a time."""

    def __init__(self, descriptor: int, depth: int, most_gap: int, block: int, /) -> None: ...
    @property
    def was_refused_a_queue(self) -> bool: ...
    def read(
        self, begins: _Array, sizes: _Array, destinations: _Array, out: _Array, /
    ) -> tuple[int, int]:
        """Copies ascending pieces of the file into `out`. Returns the bytes and reads it took.

        Raises OSError if a read fails, and IndexError if the file is too short.
        """

def split_by_cache(
    slot_of: _Array, ids: _Array, slots: _Array, miss_positions: _Array, miss_ids: _Array, /
) -> int:
    """Fills `slots`, with 0 for a miss, and the start of the two lists. Returns their length."""

def spread_draws(index: Csc, expanded: _Array, fanout: int, draws: _Array, /) -> None:
    """Adds to `draws` so that exp(-draws) is each source's chance of escaping this hop."""

def parse_plain(text: _Array, width: int, values: _Array, /) -> bool:
    """Fills the flat float32 or int64 `values`. False if anything in the bytes is unusual."""

def choose_voters(
    index: Csc, first_target: int, each: int, shift: int, phase: float, out: _Array, /
) -> None:
    """See csrc/convert/voting.h, for the next three too. Arrays are flat."""

def vote_on_clusters(
    voters: _Array,
    rows: int,
    first: int,
    sweep: int,
    cap: int,
    is_last: bool,
    labels: _Array,
    sizes: _Array,
    has_voters: _Array,
    /,
) -> None: ...
def deal_clusters(
    members: _Array,
    bounds: _Array,
    voters: _Array,
    labels: _Array,
    kinds: _Array,
    owners: _Array,
    count: int,
    room: _Array,
    /,
) -> None: ...
def vote_on_parts(
    voters: _Array,
    rows: int,
    first: int,
    kinds: _Array,
    owners: _Array,
    count: int,
    loads: _Array,
    least: _Array,
    most: _Array,
    /,
) -> None: ...

_Dropout: TypeAlias = tuple[int, int, float]
"""The seed, the threshold and the scale."""
_Attention: TypeAlias = tuple[_Array, _Array, _Array, int, _Array, _Array, float, _Dropout]
"""x, sources, bounds, heads, as_source, as_target, the slope and the dropout."""

def aggregate(
    x: _Array,
    neighbors: tuple[_Array, _Array] | None,
    out: _Array,
    threads: int,
    *,
    mean: bool = False,
    scales: _Array | None = None,
    weights: _Array | None = None,
    added: _Array | None = None,
    activation: tuple[float, _Dropout, _Array | None] | None = None,
    gate: _Array | None = None,
) -> None:
    """See csrc/layers/aggregation.h. In a matrix, int16 is bfloat16. Other arrays are flat."""

def attend(job: _Attention, out: _Array, log_totals: _Array, threads: int, /) -> None:
    """See csrc/layers/attention.h, for the next too."""

def attend_backward(
    job: _Attention,
    out: _Array,
    log_totals: _Array,
    grad_output: _Array,
    weights: _Array,
    of_scores: _Array,
    of_targets: _Array,
    threads: int,
    /,
) -> None: ...
def sum_by_head(
    x: _Array,
    sources: _Array,
    bounds: _Array,
    heads: int,
    weights: _Array,
    order: _Array | None,
    out: _Array,
    threads: int,
) -> None:
    """See csrc/layers/heads.h, which describes `dot_by_head` too."""

def dot_by_head(
    x: _Array, sources: _Array, y: _Array, targets: _Array, heads: int, out: _Array, threads: int, /
) -> None: ...
def limit_vectors(bits: int, /) -> None:
    """For tests: the widest vectors that the layers' kernels may use."""
