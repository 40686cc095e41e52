"""The cards' memory. Each allocation is the host's, and has a CPU tensor over the same bytes."""

import weakref
from collections import defaultdict, deque

import torch

from tests.standin.counting import totals
from tests.standin.order import capture_on, clocks, host_clock, lock, merge, require_after

aten = torch.ops.aten
blocks = {}
freed = defaultdict(deque)


class Block:
    """One allocation on a device."""

    def __init__(self, host, stream):
        self.host, self.stream, self.is_freed = host, stream, False
        totals["held_bytes"] += host.nbytes()
        totals["peak_bytes"] = max(totals["peak_bytes"], totals["held_bytes"])
        self.pool, self.writes, self.uses, self.recorded = capture_on(stream), {}, {}, {stream}

    def bytes(self):
        return torch.empty(0, dtype=torch.uint8, device="cpu").set_(self.host)

    def free(self, key):
        del blocks[key]
        self.is_freed = True
        totals["held_bytes"] -= self.host.nbytes()
        if late := {each: use for each, use in self.uses.items() if each not in self.recorded}:
            freed[self.stream].append(late)


def map_tensors(function, value):
    if isinstance(value, list | tuple):
        return [map_tensors(function, each) for each in value]
    if isinstance(value, dict):
        return {key: map_tensors(function, each) for key, each in value.items()}
    return function(value) if isinstance(value, torch.Tensor) else value


def tensors_in(value):
    found = []
    map_tensors(found.append, value)
    return found


def blocks_of(value):
    parts = [[e._indices(), e._values()] if e.is_sparse else e for e in tensors_in(value)]
    return {blocks[each.untyped_storage()._cdata] for each in tensors_in(parts) if each.is_cuda}


def _sparse(like, indices, values):
    return aten._sparse_coo_tensor_with_dims_and_tensors(
        like.sparse_dim(), like.dense_dim(), like.shape, indices, values, dtype=like.dtype,
        layout=like.layout, device=values.device, is_coalesced=like.is_coalesced(),
    )  # fmt: skip


def on_host(tensor):
    if not tensor.is_cuda:
        return tensor
    if tensor.is_sparse:
        return _sparse(tensor, on_host(tensor._indices()), on_host(tensor._values()))
    place = blocks[tensor.untyped_storage()._cdata].host, *placement(tensor)
    return torch.empty(0, dtype=tensor.dtype, device="cpu").set_(*place)


def placement(tensor):
    return tensor.storage_offset(), tensor.shape, tensor.stride()


def on_device(host, stream):
    if host.is_sparse:
        parts = (on_device(each.clone(), stream) for each in (host._indices(), host._values()))
        return _sparse(host, *parts)
    with lock:  # It could be given the memory of any tensor that this stream has freed.
        clock = merge(clocks[stream], host_clock)
        while freed[stream]:
            problem = f"Stream {stream} reuses memory that was freed without record_stream"
            require_after(clock, freed[stream].pop(), problem)
    tensor = torch.ops.strict_cuda.over(host, stream // 1000)
    storage, block = tensor.untyped_storage(), Block(host.untyped_storage(), stream)
    blocks[storage._cdata] = block
    weakref.finalize(storage, block.free, storage._cdata).atexit = False
    return tensor


def spoil(tensor):
    tensor.untyped_storage().fill_(0xFF if tensor.is_floating_point() else 0x7B)
