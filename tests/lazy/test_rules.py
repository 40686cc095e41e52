"""Single operations after a layer, in the forms in which torch lets people write them."""

import pytest
import torch
from torch_geometric.nn import SAGEConv
from torch_geometric.utils import to_torch_csr_tensor

import salient
from tests.lazy.support import SEEDS, WIDTH, assert_same, computed_rows, first_batch, on_seeds


class AfterALayer(torch.nn.Module):
    def __init__(self, rest):
        super().__init__()
        self.conv, self.rest = SAGEConv(WIDTH, 8), rest

    def forward(self, x, edge_index):
        return self.rest(self.conv(x, edge_index))


def add_to_columns(h):
    h.index_add_(1, torch.tensor([0, 1]), torch.ones(len(h), 2))
    return h


def add_across_the_rows(h):
    wide = torch.ones(8, 3) @ torch.ones(3, len(h))
    wide += h.t()
    return wide.t()


def write_to_a_view_of_a_copy(h):
    copied = h[:, :4].contiguous()
    copied[:, :2].zero_()
    return copied + h[:, :4]


def write_to_rows_of_a_copying_reshape(h):
    copied = h.view(-1, 2, 4).transpose(1, 2).reshape(-1, 8)
    copied[:3].mul_(2)
    return copied


def write_through_einsum(h):
    torch.einsum("nc->cn", h).mul_(2)
    return h


def write_to_a_mask_after_its_use(h):
    mask = h.detach()[:, 0] > 0
    picked = h.detach()[mask]
    mask.copy_(mask.roll(1))
    return picked


def write_to_a_piece(h):
    h.detach().split(3)[1].zero_()
    return h.detach()


def divide_by_a_boolean_count(h):
    sources = torch.arange(len(h))
    total = h.new_zeros(h.shape).index_add_(0, targets := sources // 3, h.index_select(0, sources))
    ones = torch.ones(len(h), dtype=torch.bool)
    count = torch.zeros(len(h), dtype=torch.bool).index_add_(0, targets, ones)
    return total / count.clamp(min=1).view(-1, 1)


def multiply_by_a_sparse_matrix_under_autocast(h):
    with torch.autocast("cpu", torch.bfloat16):
        return torch.eye(len(h)).to_sparse() @ h.detach()


def clear_some_values(h):
    h[h < 0] = 0
    return h


MAY_NEED_EVERY_ROW = {
    **{
        function.__name__: function
        for function in (
            add_to_columns,
            add_across_the_rows,
            write_to_a_view_of_a_copy,
            write_to_rows_of_a_copying_reshape,
            write_through_einsum,
            write_to_a_mask_after_its_use,
            write_to_a_piece,
            divide_by_a_boolean_count,
            multiply_by_a_sparse_matrix_under_autocast,
        )
    },
    "every second row": lambda h: h[::2],
    "every third row of some columns": lambda h: h[1::3, :4],
    "sort by axis": lambda h: h.sort(axis=0)[0],
    "chunk by axis": lambda h: h.t().chunk(2, axis=1)[1].t(),
    "no rows times one": lambda h: h + len(h[:0] * h[:1]),
    "nested lists": lambda h: h[[[1, 2], [3, 4]]],
}
SAVE_WORK = {
    "clear some values": clear_some_values,
    "split rows": lambda h: h.split([SEEDS, len(h) - SEEDS])[0] * 2,
    "join by axis": lambda h: torch.cat([h, h.sum(axis=1, keepdims=True)], axis=1),
    "std": lambda h: h.std(1),
    "var of a transpose": lambda h: h.t().var(0, keepdim=True).t(),
    "var before the rows": lambda h: h.t().var(0),
}


@pytest.mark.filterwarnings("error:.*degrees of freedom", "ignore:Using a non-tuple sequence")
@pytest.mark.parametrize("name", MAY_NEED_EVERY_ROW | SAVE_WORK)
def test_an_operation_gives_its_own_result(name):
    fast = assert_same(AfterALayer((MAY_NEED_EVERY_ROW | SAVE_WORK)[name]), on_seeds(first_batch()))
    if name in SAVE_WORK:
        assert computed_rows(fast) == [SEEDS]


@pytest.mark.filterwarnings("ignore:.*[Ss]parse")
def test_explain_counts_the_rows_of_a_mean_over_a_sparse_matrix():
    batch, model = first_batch(), salient.accelerate(SAGEConv(WIDTH, 8))
    model(batch.x, to_torch_csr_tensor(batch.edge_index.flip(0), size=batch.num_nodes))[:SEEDS]
    assert computed_rows(model) == [SEEDS]
