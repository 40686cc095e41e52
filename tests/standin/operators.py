"""torch's operators and copies. Each runs on CPU tensors over the same memory."""

import functools
import threading

import torch
import torch.distributed as dist

from tests.standin.counting import totals
from tests.standin.memory import (
    aten,
    blocks_of,
    map_tensors,
    on_device,
    on_host,
    placement,
    spoil,
    tensors_in,
)
from tests.standin.order import (
    FaultError,
    backend,
    capture_on,
    clocks,
    deliver_later,
    issue,
    lock,
    merge,
    state,
    wait_within,
)

SPARSE_ACCESSORS = (
    *("indices", "values", "crow_indices", "col_indices", "ccol_indices", "row_indices"),
    *("sparse_dim", "dense_dim", "is_coalesced", "clone", "empty_like"),
)
_ON_ANY_DEVICE = {  # They only describe memory, so the CPU's kernels serve.
    *(*SPARSE_ACCESSORS, "set_", "is_set_to", "_nnz", "_coalesced_"),
    *("_sparse_coo_tensor_with_dims", "_sparse_coo_tensor_with_dims_and_tensors"),
}
_ON_ANY_SPARSE_DEVICE = {"empty", "copy_", "copy_sparse_to_sparse_", "zero_"}
_TAKE_HOST_SCALARS = {"fill_", "masked_fill_", "index_fill_", "_index_put_impl_", "where"}
_LINK_ROUTES = "bytes_to_device", "bytes_to_host"
_WAITING = {"_coalesce", "histc", "_to_sparse"}
_INDEXING = aten.index, aten._index_put_impl_  # Their indices may be on the host.
generators = [torch.Generator().manual_seed(device) for device in range(2)]


def note(stream, name, used, written, again):
    """Records some work, which `again` repeats, and returns its tick on `stream`."""
    tick = issue(stream, name, used, written)
    totals["launches"] += not name.startswith("aten.empty")
    if (capture := state.capture) is None:
        return tick
    if stream in capture.streams:
        capture.steps.append(again)
        capture.used |= used
        capture.written |= written
    elif capture.thread is threading.current_thread() or torch._C._current_graph_task_id() >= 0:
        raise FaultError(f"{name} runs on stream {stream}, which the capture leaves out.")
    return tick


def save_for_capture(stream, blocks):
    """A capture runs its work, and then undoes it."""
    if (capture := capture_on(stream)) is not None:
        for block in blocks - capture.saved.keys():
            capture.saved[block] = None if block.pool is capture else block.bytes().clone()


@functools.cache
def _takes_host_scalars(packet):
    is_pointwise = (torch.Tag.pointwise in getattr(packet, e).tags for e in packet.overloads())
    return packet.__name__ in _TAKE_HOST_SCALARS or any(is_pointwise)


def _makes_host_wait(op, given):
    if op.overloadpacket in _INDEXING:
        return any(each.is_cpu or each.dtype == torch.bool for each in tensors_in(given["indices"]))
    tags = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output}
    return bool(tags & {*op.tags}) or op.overloadpacket.__name__ in _WAITING


def _device_of(op, given):
    tensors = tensors_in(given | {"indices": None} if op.overloadpacket in _INDEXING else given)
    if _takes_host_scalars(op.overloadpacket):
        tensors = [each for each in tensors if each.is_cuda or each.dim() > 0]
    devices = {each.device for each in tensors} or {given["device"]}
    if len(devices) > 1 or next(iter(devices)).type != "cuda":
        raise FaultError(
            f"{op}: expected all tensors to be on the same device, but found {devices}."
        )
    if given.get("generator") is not None:
        raise FaultError(f"{op}: expected a 'cuda' device type for generator but found 'cpu'.")
    index = devices.pop().index
    return torch.cuda.current_device() if index is None else index


def _compute(op, given, device):
    if given.get("half_to_float"):  # Which the CPU's softmax lacks.
        given = given | {"self": given["self"].float(), "half_to_float": False}
    if "input_dtype" in given and "grad_input" in given:
        wide = {"input_dtype": given["output"].dtype, "grad_input": given["output"].clone()}
        return given["grad_input"].copy_(op(**given | wide))
    if torch.Tag.nondeterministic_seeded not in op.tags:
        result = op(**given)
        return result if op.namespace == "aten" else _finished(result)
    with lock:
        of_host = torch.get_rng_state()
        torch.set_rng_state(generators[device].get_state())
        try:
            return op(**given)
        finally:
            generators[device].set_state(torch.get_rng_state())
            torch.set_rng_state(of_host)


def _compute_counting(op, given, device):
    """An operator counts as reading all its inputs, and writing all its outputs."""
    result = _compute(op, given, device)
    if not op.name().startswith("aten::empty"):
        dense = [tensor for tensor in tensors_in([given, result]) if tensor.layout == torch.strided]
        totals["operator_bytes"] += sum(tensor.nbytes for tensor in dense)
    return result


def run(op, *args, **kwargs):
    name, arguments = op.overloadpacket.__name__, op._schema.arguments
    given = dict(zip((each.name for each in arguments), args, strict=False)) | kwargs
    layouts = {given.get("layout") or torch.strided, *(each.layout for each in tensors_in(given))}
    is_sparse = layouts != {torch.strided}
    if op.is_view or name in _ON_ANY_DEVICE or (is_sparse and name in _ON_ANY_SPARSE_DEVICE):
        key = "SparseCPU" if torch.sparse_coo in layouts else "SparseCsrCPU" if is_sparse else "CPU"
        keys = torch.DispatchKeySet(getattr(torch.DispatchKey, key))
        return op.redispatch(keys, *args, **kwargs)
    if name == "record_stream":
        for block in blocks_of(args[0]):
            block.recorded.add(1000 * args[1].device_index + args[1].stream_id)
        return None
    with torch._C._AutoDispatchBelowADInplaceOrView():
        return _run_on_host(op, name, arguments, given)


def _run_on_host(op, name, arguments, given):
    device = _device_of(op, given)
    stream = backend.current_stream(device)
    is_written = {e.name: e.alias_info and e.alias_info.is_write for e in arguments}
    changed = [given[key] for key in given if is_written[key] or op.namespace == "c10d"]
    pairs = {id(each): (each, on_host(each)) for each in tensors_in(given)}
    hosted = map_tensors(lambda each: pairs[id(each)][1], given)
    if "device" in given:
        hosted["device"] = torch.device("cpu")
    if not torch._C._should_allow_numbers_as_tensors(name):
        for each in arguments:
            if str(each.type) == "Tensor" and isinstance(given.get(each.name), int | float):
                hosted[each.name] = torch.tensor(given[each.name], device="cpu")
    used = blocks_of(given)
    save_for_capture(stream, blocks_of(changed))
    result = _compute_counting(op, hosted, device)

    for tensor in tensors_in(changed):
        host = pairs[id(tensor)][1]
        if tensor.is_sparse:
            aten.copy_sparse_to_sparse_(tensor, on_device(host, stream))
        elif host.untyped_storage().data_ptr() != tensor.untyped_storage().data_ptr():
            tensor.set_(on_device(host, stream).untyped_storage(), *placement(host))
        elif placement(host) != placement(tensor):
            tensor.set_(tensor.untyped_storage(), *placement(host))
    known = {id(host): tensor for tensor, host in pairs.values()}
    made = [each for each in tensors_in(result) if id(each) not in known]
    for each in made if name in ("empty", "empty_strided") else ():
        spoil(each)
    known |= {id(each): on_device(each, stream) for each in made}

    def again():
        fresh = tensors_in(_compute_counting(op, hosted, device))
        for old, new in zip(tensors_in(result), fresh, strict=True):
            if old is not new and name not in ("empty", "empty_strided"):
                old.copy_(new)

    written = blocks_of([changed, [known[id(each)] for each in made]])
    save_for_capture(stream, written)
    note(stream, str(op), used | written, written, again)
    if _makes_host_wait(op, given):
        wait_within(stream, str(op))
    out = map_tensors(lambda each: known[id(each)], result)
    return tuple(out) if isinstance(result, tuple) else out


def copy(to, source, non_blocking=False):
    if to.layout != torch.strided or source.layout != torch.strided:
        return run(aten.copy_.default, to, source, non_blocking)
    if to.numel() == 0:
        return to
    with torch._C._AutoDispatchBelowADInplaceOrView():
        stream = backend.current_stream((source if source.is_cuda else to).device.index)
        host = next((each for each in (to, source) if each.is_cpu), None)
        is_pinned = host is not None and backend.is_pinned(host.data_ptr(), 1)
        if capture_on(stream) and host is not None and not is_pinned:
            raise FaultError("A capture cannot copy from or to pageable memory.")
        save_for_capture(stream, written := blocks_of(to))
        route = "operator_bytes" if host is None else _LINK_ROUTES[host is to]
        pair = on_host(to), on_host(source)

        def again():
            totals[route] += pair[0].nbytes * (2 if host is None else 1)
            pair[0].copy_(pair[1])

        again()
        of_target = clocks[backend.current_stream(to.device.index) if to.is_cuda else stream]
        merge(clocks[stream], of_target)  # A copy between devices makes each wait for the other.
        tick = note(stream, "copy_", blocks_of([to, source]), written, again)
        merge(of_target, clocks[stream])
        if host is not None and not (non_blocking and (is_pinned or host is source)):
            wait_within(stream, "copy_")
        elif host is to and to.nbytes == to.untyped_storage().nbytes():
            content = to.untyped_storage().clone()
            spoil(to)
            deliver_later(stream, tick, to.untyped_storage(), content)
    return to


def _finished(result):
    dist.Work.unbox(result[-1] if isinstance(result, tuple) else result).wait()
    return result
