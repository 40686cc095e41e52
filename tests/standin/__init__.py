"""Two strict imitation GPUs for a CPU build of torch, so that `device="cuda"` runs on any Linux.

With `tests/standin/site` on `PYTHONPATH`, every Python process has them. Tensors are plain tensors
on `cuda:N`, and autograd, autocast, streams, events and pinning run torch's own code. Operators
compute on the CPU, and so does the PTX that Triton compiles for a card.

Beside torch's own refusals, it raises `FaultError` for what a GPU would refuse or get wrong:
- tensors or a generator on different devices, and a pageable pointer given to a kernel;
- memory that two streams use with no event between them, or that is freed too early;
- in a capture: a wait, a pageable copy, or work on a stream that is left out or never joined;
- a replay that uses freed memory;
- a kernel's access outside its arguments or at a misaligned address.

New memory holds garbage, and no event passes or download lands until the host waits for it.
`docs/device.md` says what this cannot prove.
"""
