"""An accelerator made of threads, for the hazard that `tests/standin` cannot see: a pinned buffer
that the host overwrites while it is being copied. It copies, but runs no kernels.

Streams run their work later and in order. Queued work refers to memory but does not keep it
allocated, and both allocators reuse freed memory by the rules of torch's own.
"""

import contextlib
import ctypes
import math
import queue
import threading
import time
import weakref
from collections import defaultdict, deque

import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from salient._arrays import as_output, storage_dtype
from salient.pipeline.accelerator import Accelerator


class Event:
    def __init__(self, device):
        self._device = device
        self.done = threading.Event()
        self._time = None

    def complete(self):
        self._time = time.perf_counter()
        self.done.set()

    def elapsed_time(self, end):
        assert self.query(), "an event was read before it had completed"
        assert end.query(), "an event was read before it had completed"
        return 1000 * (end._time - self._time)

    def query(self):
        return self.done.is_set()

    def synchronize(self):
        self._device.host_waits += 1
        self.done.wait()


class Stream:
    def __init__(self, device):
        self._device = device
        self.busy_seconds = 0
        """Of work, which waiting for an event is not."""
        self._work = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def enqueue(self, work):
        def timed():
            started = time.perf_counter()
            work()
            self.busy_seconds += time.perf_counter() - started

        self._work.put(timed)

    def occupy(self, seconds):
        """Runs a kernel that takes this long."""
        if seconds > 0:
            self.enqueue(lambda: time.sleep(seconds))

    def record_event(self):
        event = Event(self._device)
        self.enqueue(event.complete)
        return event

    def wait_event(self, event):
        self._work.put(event.done.wait)

    def synchronize(self):
        if self._thread.is_alive() and self._thread is not threading.current_thread():
            self.record_event().synchronize()

    def stop(self):
        self._work.put(None)
        self._thread.join()

    def _run(self):
        for work in iter(self._work.get, None):
            try:
                work()
            except Exception as error:
                self._device.faults.append(error)


class Block:
    def __init__(self, size):
        self.memory = np.full(size, 0xAB, np.uint8)
        self.users = set()
        """The streams that the allocator knows to have used it."""
        self.events = []


class CachingAllocator:
    def __init__(self):
        self.reuses = 0
        self._free = defaultdict(deque)
        self._lock = threading.RLock()

    def allocate(self, shape, dtype):
        """A block, and a NumPy view of it whose death frees the block."""
        size = 1 << max(math.prod(shape) * dtype.itemsize - 1, 63).bit_length()
        with self._lock:
            ready = (b for b in list(self._free[size]) if all(e.query() for e in b.events))
            if (block := next(ready, None)) is not None:
                self._free[size].remove(block)
                self.reuses += 1
            else:
                block = Block(size)
        lease = np.ndarray(shape, storage_dtype(dtype), block.memory)
        weakref.finalize(lease, self._release, block).atexit = False
        return block, lease

    def _release(self, block):
        block.events = [stream.record_event() for stream in block.users]
        block.users = set()
        self._free[len(block.memory)].appendleft(block)


class DeviceTensor(torch.Tensor):
    """Its operations are queued on the current stream."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, memory, owner):
        tensor = torch.Tensor._make_wrapper_subclass(
            cls, memory.shape, strides=memory.stride(), dtype=memory.dtype
        )
        tensor.memory, tensor.owner = memory, owner
        return tensor

    def __repr__(self):
        return f"DeviceTensor({list(self.shape)})"

    def record_stream(self, stream):
        self.owner[1].users.add(stream)

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        tensors = [leaf for leaf in tree_leaves(args) if isinstance(leaf, torch.Tensor)]
        owner = next(each for each in tensors if isinstance(each, cls)).owner
        device, kwargs = owner[0], kwargs or {}
        plain = tree_map_only(cls, lambda tensor: tensor.memory, args)
        if operation.is_view:
            return cls(operation(*plain, **kwargs), owner)
        stream = device.current_stream()
        is_mixed = not all(isinstance(each, cls) for each in tensors)
        if is_mixed and operation is torch.ops.aten.copy_.default:  # A blocking copy.
            stream.synchronize()
            operation(*plain, **kwargs)
            return args[0]
        assert not is_mixed, f"{operation} mixes devices"
        if operation._schema.is_mutable:
            stream.enqueue(lambda: operation(*plain, **kwargs))
            return args[0]
        like = operation(
            *tree_map_only(torch.Tensor, lambda each: each.to("meta"), plain), **kwargs
        )
        out = device.empty(tuple(like.shape), like.dtype)
        memory = out.memory
        stream.enqueue(lambda: memory.copy_(operation(*plain, **kwargs)))
        return out


class SimulatedAccelerator(Accelerator):
    def __init__(self, copy_seconds=lambda size: 0, free=2**30):
        """`copy_seconds` gives the time to copy so many bytes."""
        super().__init__(torch.device("cuda", 0))
        self.copy_seconds = copy_seconds
        self.free = free
        self.faults = []
        self.host_waits = 0
        self.pageable_copies = 0
        self.bound_threads = set()
        self.pinned_memory = CachingAllocator()
        self._device_memory = defaultdict(CachingAllocator)  # For each stream.
        self._pinned_at = {}
        self._local = threading.local()
        self.streams = [Stream(self)]

    def bind_thread(self):
        self.bound_threads.add(threading.current_thread().name)

    def empty_pinned(self, shape, dtype):
        block, lease = self.pinned_memory.allocate(shape, dtype)
        self._pinned_at[block.memory.ctypes.data] = block
        return as_output(lease, dtype).tensor

    def is_pinned(self, tensor):
        return tensor.untyped_storage().data_ptr() in self._pinned_at

    def holds(self, tensor):
        return isinstance(tensor, DeviceTensor)

    def empty(self, shape, dtype):
        block, lease = self._device_memory[self.current_stream()].allocate(shape, dtype)
        memory = as_output(np.ndarray(shape, lease.dtype, block.memory), dtype).tensor
        return DeviceTensor(memory, (self, block, lease))

    def upload(self, value):
        stream, out = self.current_stream(), self.empty(tuple(value.shape), value.dtype)
        memory, size = out.memory, value.nbytes
        if size == 0:
            return out
        stream.occupy(self.copy_seconds(size))
        if value.untyped_storage().data_ptr() in self._pinned_at and value.is_contiguous():
            self._pinned_at[value.untyped_storage().data_ptr()].users.add(stream)
            address = value.data_ptr()
            stream.enqueue(lambda: ctypes.memmove(memory.data_ptr(), address, size))
        else:  # The driver stages pageable memory before it returns.
            self.pageable_copies += 1
            staged = value.detach().clone()
            stream.enqueue(lambda: memory.copy_(staged))
        return out

    def new_stream(self):
        self.streams.append(Stream(self))
        return self.streams[-1]

    def current_stream(self):
        return getattr(self._local, "stream", self.streams[0])

    @contextlib.contextmanager
    def use(self, stream):
        before, self._local.stream = self.current_stream(), stream
        try:
            yield
        finally:
            self._local.stream = before

    def mark(self, stream):
        return stream.record_event()

    def free_bytes(self):
        return self.free

    def read_later(self, batch):
        """A host batch that the current stream will fill, as a kernel would read this one."""
        copies = []

        def on_host(tensor):
            assert self.holds(tensor)
            copies.append((torch.empty_like(tensor.memory), tensor.memory))
            return copies[-1][0]

        result = batch.__copy__().apply(on_host)
        self.current_stream().enqueue(lambda: [out.copy_(memory) for out, memory in copies])
        return result

    def stop(self):
        for stream in self.streams:
            stream.stop()
