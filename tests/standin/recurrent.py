"""The recurrent cells that torch has only for CUDA, from plain operators.

Autograd follows those, so the workspace for the backward pass stays empty.
"""


def _biased(gates, bias):
    return gates if bias is None else gates + bias


def lstm_cell(of_input, of_hidden, cell, input_bias=None, hidden_bias=None):
    gates = _biased(of_input, input_bias) + _biased(of_hidden, hidden_bias)
    admit, keep, candidate, emit = gates.chunk(4, 1)
    cell = keep.sigmoid() * cell + admit.sigmoid() * candidate.tanh()
    return emit.sigmoid() * cell.tanh(), cell, cell.new_empty(0)


def gru_cell(of_input, of_hidden, hidden, input_bias=None, hidden_bias=None):
    given = _biased(of_input, input_bias).chunk(3, 1)
    carried = _biased(of_hidden, hidden_bias).chunk(3, 1)
    reset, keep = (given[0] + carried[0]).sigmoid(), (given[1] + carried[1]).sigmoid()
    candidate = (given[2] + reset * carried[2]).tanh()
    return candidate.lerp(hidden, keep), hidden.new_empty(0)
