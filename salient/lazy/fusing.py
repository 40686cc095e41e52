"""This module finds the patterns in a deferred graph for which there is a faster, fused node.

The patterns are made of plain operations, so they match a user's own layer as they match PyG's.
"""

from torch import Tensor

from salient.lazy.fused_nodes import (
    Activated,
    Aggregation,
    LinearSum,
    Messages,
    Product,
    may_bypass,
)
from salient.lazy.indexes import ID_DTYPES
from salient.lazy.nodes import Dropped, Filled, Gather, Node, Rowwise, Scatter
from salient.lazy.rows import Rows
from salient.nn.backends import has_kernels_for

# Fetching a value along an edge takes about as long as so many steps of a matrix product.
_COST_OF_FETCHING = 16
_AGGREGATES_FIRST = "aggregating before the linear map"
_PROJECTS_FIRST = "the linear map before aggregating"


def fuse(node: Node, rows: Rows) -> Node:
    """Returns the fastest known node that computes those rows, which may be the node itself."""
    if node.fused is not None:
        return node.fused
    if node.axis != 0 or node.name not in _PATTERNS or not has_kernels_for(node.sample):
        return node
    return _PATTERNS[node.name](node, rows) or node


def _fuse_dropout(node: Node, rows: Rows) -> Node | None:
    activated = Activated.find(node)
    if activated is None or activated.x is node.operands[0]:
        return None
    fused = Dropped(activated.x, activated.dropout, activated.slope)
    fused.modes = node.modes
    return fused


def _fuse_aggregation(node: Node, rows: Rows) -> Node | None:
    """Fuses a sum or mean of messages. A linear map that comes before the aggregation moves after
    it, if that is less work."""
    if (found := _find_messages(node)) is None:
        return None
    scatter, messages = found
    projected = _inner(messages.x, "reshape", node) or messages.x
    product = _find_product(projected) if may_bypass(projected, node) else None
    is_movable = product is not None and len(projected.operands) == 2
    if product is None or not is_movable or not _is_less_work_first(messages, product, node, rows):
        return Aggregation(scatter, node.sample, messages)

    heads, x = messages.heads, product.x.sample
    sample = x.new_empty((0, heads * x.size(1)))
    sums = Aggregation(scatter, sample, messages._replace(x=product.x))
    if node.sample.dim() == 2:
        return LinearSum(
            node, node.sample, node.size, [product._replace(x=sums)], (), [_AGGREGATES_FIRST]
        )
    return _project_heads(node, sums, product, heads)


def _project_heads(node: Node, sums: Node, product: Product, heads: int) -> Node:
    def compute(sums: Tensor, weight: Tensor) -> Tensor:
        weight = weight.T if product.is_transposed else weight
        by_head = sums.unflatten(1, (heads, -1)).transpose(0, 1)
        out: Tensor = by_head.to(weight.dtype) @ weight.unflatten(0, (heads, -1)).transpose(1, 2)
        return out.transpose(0, 1).reshape(node.shape_with(len(sums))).to(node.sample.dtype)

    fused = Rowwise("", node.sample, 0, node.size, [sums, product.weight], compute)
    fused.modes, fused.layer, fused.description = node.modes, node.layer, [_AGGREGATES_FIRST]
    return fused


def _fuse_product(node: Node, rows: Rows) -> Node | None:
    """Fuses a linear map. If its input is an aggregation, the map moves before that when this is
    less work."""
    if (product := _find_product(node)) is None:
        return None
    biases = node.operands[2:]
    found = _find_messages(product.x) if _is_private(product.x, node) else None
    if found is None or found[1].heads > 1 or _is_less_work_first(found[1], product, node, rows):
        return LinearSum(node, node.sample, node.size, [product], biases)
    scatter, messages = found
    narrowed = LinearSum(node, node.sample, messages.x.size, [product._replace(x=messages.x)])
    sums = Aggregation(scatter, node.sample, messages._replace(x=narrowed))
    return LinearSum(node, node.sample, node.size, [], [sums, *biases], [_PROJECTS_FIRST])


def _fuse_addition(node: Node, rows: Rows) -> Node | None:
    """Fuses a sum of two terms, or of the tensors in a stack, with the terms' linear maps."""
    terms = node.operands
    if node.name == "sum":
        stack = terms[0]
        if not _is_private(stack, node) or stack.name != "stack" or stack.options != node.options:
            return _fold_scores(node)
        terms = stack.operands
    elif len(terms) != 2 or node.options:
        return None
    like = node.sample
    if like.dim() != 2 or len(terms) < 2 or not all(_is_addend(term, like) for term in terms):
        return None
    products: list[Product] = []
    addends: list[Node] = []
    fused: list[str] = []
    for term in terms:
        inner = fuse(term, rows) if _is_private(term, node) else term
        if isinstance(inner, LinearSum):
            products += inner.products
            addends += inner.addends
            fused += inner.description
        else:
            addends.append(term)
    return LinearSum(node, like, node.size, products, addends, fused)


def _fold_scores(node: Node) -> Node | None:
    """Computes GAT's scores, `(linear(x).view(-1, H, C) * attention).sum(-1)`, as one linear map of
    `x`, by folding `attention` into the weight."""
    scaled = node.operands[0]
    if node.options != (2,) or scaled.sample.dim() != 3 or not _is_plain(scaled, "mul", node):
        return None
    by_head, attention = sorted(scaled.operands, key=lambda factor: factor.is_constant)
    projected, (_, heads, channels) = _inner(by_head, "reshape", node), scaled.sample.shape
    if projected is None or not may_bypass(projected, node):
        return None
    product = _find_product(projected)
    if product is None or len(projected.operands) != 2:
        return None
    shapes = by_head.sample.shape[1:], attention.sample.shape[-2:]
    if not attention.is_constant or shapes != ((heads, channels),) * 2:
        return None

    def fold(weight: Tensor, attention: Tensor) -> Tensor:
        weight = (weight.T if product.is_transposed else weight).unflatten(0, (heads, channels))
        return (weight * attention.reshape(heads, channels, 1)).sum(1)

    folded = Rowwise("", node.sample, 0, 1, [product.weight, attention], fold)
    folded.modes, folded.is_constant = node.modes, True
    products = [Product(product.x, folded, is_transposed=False)]
    return LinearSum(node, node.sample, node.size, products, (), ["attention scores"])


_PATTERNS = {
    "dropout": _fuse_dropout,
    "scatter_sum": _fuse_aggregation,
    "div": _fuse_aggregation,
    "linear": _fuse_product,
    "matmul": _fuse_product,
    "add": _fuse_addition,
    "sum": _fuse_addition,
}


def _find_messages(node: Node) -> tuple[Scatter, Messages] | None:
    """Returns the node's scatter and its messages if the node is a sum or a mean of gathered rows,
    and otherwise None."""
    if node.name == "div":
        if len(node.operands) != 2 or node.options or not may_bypass(node.operands[0], node):
            return None
        total, divisor = node.operands
        found = _find_messages(total) if isinstance(total, Scatter) else None
        if found is None or not found[1].has_fixed_weights or not _is_degree(divisor, found[0]):
            return None
        return (found[0], found[1]._replace(is_mean=True)) if node.shape == total.shape else None
    if not isinstance(node, Scatter) or not _is_plain_sum(node) or node.sample.dim() < 2:
        return None
    gathered, weights = node.operands[1], None
    if _is_plain(gathered, "mul", node):
        gathered, weights = sorted(
            gathered.operands, key=lambda factor: not _is_gathered(factor, node)
        )
        if not _are_edge_weights(weights, node):
            return None
    if not isinstance(gathered, Gather) or not _is_gathered(gathered, node):
        return None
    x, sources = gathered.operands[0], gathered.index
    if not (has_kernels_for(x.sample) and sources.fits(x.size) and node.index.fits(node.size)):
        return None
    return node, Messages(x, weights, sources, node.index)


def _is_plain_sum(node: Scatter) -> bool:
    start = node.operands[0]
    is_zero = isinstance(start, Filled) and start.value == 0
    return node.name == "scatter_sum" and node.axis == 0 and is_zero


def _is_gathered(node: Node, scatter: Node) -> bool:
    is_like = node.axis == 0 and node.sample.shape == scatter.sample.shape
    return isinstance(node, Gather) and is_like and may_bypass(node, scatter)


def _are_edge_weights(node: Node, scatter: Node) -> bool:
    """Returns whether the node can be the weights of the scatter's messages. These have the shape
    `[E, 1]`, or `[E, heads, 1]` or `[E, 1, 1]` for several heads."""
    shape, wanted = node.sample.shape, scatter.sample.shape
    if node.is_constant or len(shape) != len(wanted) or not has_kernels_for(node.sample):
        return False
    return shape[1:].numel() == 1 or (len(shape) == 3 and shape[1:] == (wanted[1], 1))


def _is_degree(node: Node, scatter: Scatter) -> bool:
    """Returns whether the node is the in-degree of the scatter's targets, clamped to at least 1."""
    while node.name in ("expand", "reshape") and node.axis == 0:
        node = node.operands[0]
    if node.name != "at_least" or node.options != (1,) or node.sample.dim() != 1:
        return False
    count = node.operands[0]
    if (
        not isinstance(count, Scatter)
        or not _is_plain_sum(count)
        or count.index is not scatter.index
    ):
        return False
    ones = count.operands[1]
    can_count = ones.sample.is_floating_point() or ones.sample.dtype in ID_DTYPES
    return isinstance(ones, Filled) and ones.value == 1 and can_count


def _find_product(node: Node) -> Product | None:
    """Returns the node as rows of `x` times a weight, if it is that. The caller adds any bias."""
    if node.name not in ("linear", "matmul") or node.sample.dim() != 2:
        return None
    x, weight, *biases = node.operands
    is_plain = x.sample.dim() == weight.sample.dim() == 2 and x.axis == 0 and weight.is_constant
    if not is_plain or not has_kernels_for(x.sample):
        return None
    if not all(_is_addend(bias, node.sample, may_cast=True) for bias in biases):
        return None
    return Product(x, weight, is_transposed=node.name == "matmul")


def _is_less_work_first(messages: Messages, product: Product, node: Node, rows: Rows) -> bool:
    """Returns whether aggregating before the linear map is less work than aggregating after it."""
    edges = messages.targets.length
    if rows.count < node.size:
        edges = messages.targets.select(rows, node.size).edges.count
    inputs, weights = product.x.sample.size(1), product.weight.sample.numel()
    # Each head has its own sum of the inputs, and its own product, which is narrow and so slower.
    first = (rows.count * weights + _COST_OF_FETCHING * edges * inputs) * messages.heads**0.5
    after = min(edges, messages.x.size) * weights + _COST_OF_FETCHING * edges * weights / inputs
    return bool(first <= after)


def _is_addend(node: Node, like: Tensor, *, may_cast: bool = False) -> bool:
    shape = like.shape[1:] if node.is_constant else like.shape
    return node.sample.shape == shape and (may_cast or node.sample.dtype == like.dtype)


def _is_private(node: Node, reader: Node) -> bool:
    """Returns whether nothing but `reader` can need the node's values."""
    return node.uses == 1 and may_bypass(node, reader)


def _is_plain(node: Node, name: str, reader: Node) -> bool:
    """Returns whether the node is the operation `name` on two tensors, with no other argument, and
    `reader` may bypass it."""
    is_binary = node.name == name and len(node.operands) == 2 and not node.options
    return is_binary and may_bypass(node, reader)


def _inner(node: Node, name: str, reader: Node) -> Node | None:
    """Returns the node's input if the node is the operation `name` and `reader` may bypass it."""
    is_match = node.name == name and may_bypass(node, reader) and node.operands[0].axis == 0
    return node.operands[0] if is_match else None
