"""Compiles each variant of each kernel for a card that need not be there, and prints their names.

python -m tests.kernels.compile 80 90
"""

import itertools
import sys

import torch
import triton
from triton.backends.compiler import GPUTarget

from salient.kernels import aggregate, attention, gather, heads, norm, sample
from salient.kernels.dropout import KernelDropout


class Driver:
    """All that Triton asks of one while it compiles. A device's number is its architecture."""

    architecture = 0

    def get_current_device(self):
        return self.architecture

    def get_current_target(self):
        return GPUTarget("cuda", self.architecture, 32)

    def get_current_stream(self, device):
        return None


def launch_sampling():
    longs, ints = torch.zeros(64, dtype=torch.int64), torch.zeros(64, dtype=torch.int32)
    nodes = sample.SampledNodes(longs, ints)
    sample.draw(longs, longs)
    sample.enter_seeds(longs, nodes, longs, 1)
    sample.forget(nodes, longs, 1)
    scratch = sample.Scratch(longs, longs, ints, ints)
    for fanout, replace, sources, edge_ids in [
        (1, False, ints, None),
        (15, False, ints, ints[1:]),
        (128, False, longs, longs[1:]),
        (5, True, ints, longs),
    ]:
        step = sample.Expansion(fanout, 8, 8 * fanout, 0, fanout == 5, *range(7))
        edges = sample.SampledEdges(ints.view(2, -1), longs, longs if fanout in (5, 15) else None)
        index = sample.KernelIndex(longs, sources, 1, edge_ids, 2)
        sample.expand(step, index, nodes, nodes, edges, longs, longs, scratch, replace)


def launch_gathering():
    longs, ints = torch.zeros(64, dtype=torch.int64), torch.zeros(64, dtype=torch.int32)
    codes, shorts, scales = ints.view(torch.int8), ints.view(torch.int16), ints.view(torch.float32)
    for table, ids, shape, dtype in [
        (gather.RowTable(longs, 50, None, None, None, None, None), longs, (1, 9, 50), torch.int64),
        (gather.RowTable(ints, 1, None, None, None, None, None), ints, (1, 1, 1), torch.int32),
        (gather.RowTable(None, 0, None, None, longs, None, None), longs, (1, 9, 25), torch.int64),
        (
            gather.RowTable(shorts, -3, longs, None, shorts, ints, None),
            ints,
            (2, 9, 3000),
            torch.int16,
        ),
        (
            gather.RowTable(codes, 100, None, ints, codes, longs, scales),
            longs,
            (1, 9, 100),
            torch.half,
        ),
        (gather.RowTable(None, 0, None, None, codes, None, scales), longs, (1, 9, 7), torch.half),
    ]:
        hits = None if table.slot_of is None else longs
        gather.gather(
            table,
            ids,
            torch.zeros(shape, dtype=dtype),
            True,
            hits,
            None if hits is not None else longs,
        )
    for table, dtype in [
        (gather.RowTable(ints, 100, None, None, None, None, None), torch.float32),
        (gather.RowTable(None, 0, None, None, shorts, None, None), torch.float16),
        (gather.RowTable(shorts, 1, longs, None, shorts, ints, None), torch.bfloat16),
        (gather.RowTable(codes, 100, None, ints, codes, ints, scales), torch.int8),
    ]:
        is_mean = dtype != torch.float16
        gather.gather_reduced(table, dtype, (longs, ints), torch.zeros(9, 100), is_mean)


def launch_layers():
    longs, ints = torch.zeros(10, dtype=torch.int64), torch.zeros(200, dtype=torch.int32)
    for dtype, width, ids, dropout in [
        (torch.float32, 100, longs, KernelDropout(None, 0, 1.0)),
        (torch.bfloat16, 1500, ints[:10], KernelDropout(longs, 9, 2.0)),
        (torch.float16, 1, ints, KernelDropout(longs, 9, 2.0)),
    ]:
        x, scores = torch.zeros(9, width, dtype=dtype), torch.zeros(9, 1 if width == 1 else 4)
        aggregate.aggregate(x, (ids, ids), x, mean=True, activation=(0.0, dropout, None))
        aggregate.aggregate(x, None, x, added=x, activation=(0.1, dropout, longs))
        options = {"weights": scores, "added": x, "activation": (0.0, dropout, longs), "gate": x}
        aggregate.aggregate(x, (ids, ids), x, **options)
        job = attention.Attention(x, ids, ids, scores, scores, 0.2, dropout)
        attention.attend(job, x, scores)
        attention.attend_backward(job, x, scores, x, scores, scores, scores)
        by_head = x.repeat(1, scores.size(1))
        heads.sum_by_head(x, (ids, ids), scores, None, by_head)
        heads.sum_by_head(by_head, (ids, ids), scores, longs, x)
        heads.dot_by_head(x, ids, by_head, ids, scores)
    mean = norm.block_moments(x, ints)[0, 0]
    norm.block_gradient_sums(x, mean, x, ints)
    norm.combine(x, x, [mean] * 4, ints)


def main():
    driver, run = Driver(), triton.JITFunction.run

    def compile_only(kernel, *arguments, **options):
        compiled = run(kernel, *arguments, **options | {"warmup": True})
        assert compiled.asm["cubin"]
        print(compiled.metadata.target.arch, compiled.name)

    triton.runtime.driver.set_active(driver)
    triton.JITFunction.run = compile_only
    for architecture, launch in itertools.product(
        sys.argv[1:], (launch_sampling, launch_gathering, launch_layers)
    ):
        driver.architecture = int(architecture)
        launch()


if __name__ == "__main__":
    main()
