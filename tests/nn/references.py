"""Plain torch in float64, which the fused operators are compared with."""

import torch


def mask(seed, p, rows, columns):
    """The hash of csrc/layers/dropout.h."""

    def mix(bits):
        bits = (bits ^ bits >> 16) * 0x7FEB352D % 2**32
        bits = (bits ^ bits >> 15) * 0x846CA68B % 2**32
        return bits ^ bits >> 16

    keys = [mix((row ^ seed) % 2**32) + (seed >> 32) for row in rows]
    levels = [[mix((key + i * 0x61C88647) % 2**32) >> 8 for i in range(columns)] for key in keys]
    return (torch.tensor(levels) >= round(p * 2**24)).double() / (1 - p)


def assert_same_function(ours, reference, inputs, device, tolerance):
    given = [each.to(device).requires_grad_() for each in map(torch.clone, inputs)]
    exact = [each.double().requires_grad_() for each in inputs]
    out, expected = ours(*given), reference(*exact)
    upstream = torch.randn(out.shape).to(out.dtype)
    actual = out, *torch.autograd.grad(out, given, upstream.to(device))
    wanted = expected, *torch.autograd.grad(expected, exact, upstream.double())
    for one, other in zip(actual, wanted, strict=True):
        assert (one.cpu().double() - other).norm() <= tolerance * other.norm()
