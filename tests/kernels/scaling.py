import triton
import triton.language as tl

from salient.kernels.sample import _scale_to


@triton.jit
def scale(bits, bounds, size: tl.constexpr):
    each = tl.arange(0, size)
    tl.store(bits + each, _scale_to(tl.load(bits + each), tl.load(bounds + each)))
