"""Compiles each variant of each kernel for a card that need not be there, and prints their names.

python -m tests.kernels.compile 80 90
"""

import itertools
import sys

import torch
import triton
from triton.backends.compiler import GPUTarget

from salient.kernels import gather, sample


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
    nodes, edges = sample.SampledNodes(longs, ints), sample.SampledEdges(ints.view(2, -1), longs)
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
        step = sample.Expansion(fanout, 8, 8 * fanout, 0, *range(6))
        index = sample.Index(longs, sources, 1, edge_ids, 2)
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
        gather.gather(table, ids, torch.zeros(shape, dtype=dtype), hits, is_over_link=True)


def main():
    driver, run = Driver(), triton.JITFunction.run

    def compile_only(kernel, *arguments, **options):
        compiled = run(kernel, *arguments, **options | {"warmup": True})
        assert compiled.asm["cubin"]
        print(compiled.metadata.target.arch, compiled.name)

    triton.runtime.driver.set_active(driver)
    triton.JITFunction.run = compile_only
    for architecture, launch in itertools.product(
        sys.argv[1:], (launch_sampling, launch_gathering)
    ):
        driver.architecture = int(architecture)
        launch()


if __name__ == "__main__":
    main()
