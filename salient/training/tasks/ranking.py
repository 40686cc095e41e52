"""This module scores pairs of nodes, and ranks a node's candidates, a block at a time."""

from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor

from salient._arrays import Array
from salient._limits import require_memory
from salient._ranks import Ranks
from salient.graph.overlaps import SPLITS
from salient.pipeline.accelerator import open_device
from salient.training.tasks.decoders import Decoder
from salient.training.tasks.item_knn import KnnTerm
from salient.training.tasks.periods import Periods
from salient.training.tasks.seed_links import SeedLinks

EncodeEnd: TypeAlias = Callable[[int, Array, Array | None], Tensor]
"""This is like `Encode`, but takes an end for the node type: 0 for sources and 1 for targets."""

_BLOCK_VALUES, _BYTES_PER_LISTED = 1 << 22, 96
_MOST_QUERIES, _MOST_TIMED_PAIRS = 256, 1 << 18


class Ranker:
    """This scores and ranks links with a model's embeddings and its decoder.

    All processes make the same calls. Each decodes some of the blocks, and all get the whole
    result.

    A candidate is encoded as of the first time of the query's period, so that queries can reuse its
    embedding and none reads its own future.
    """

    def __init__(
        self,
        links: SeedLinks,
        encode: EncodeEnd,
        decoder: Decoder,
        ranks: Ranks,
        device: torch.device,
        periods: Periods,
        knn: KnnTerm | None = None,
    ) -> None:
        self._periods, self.knn = periods, knn
        self._links, self._encode, self._decoder = links, encode, decoder
        self._ranks, self._device = ranks, open_device(device)
        self._kept: dict[tuple[int, int | None], Tensor] = {}

    def outputs(self, pairs: Array, times: Array | None, features: Tensor | None = None) -> Tensor:
        """Returns the decoder's outputs for each pair, with both ends as of the pair's time."""

        def of_piece(piece: slice) -> Tensor:
            moments = None if times is None else times[piece]
            (sources, at_source), (targets, at_target) = (
                self._rows(end, pairs[end, piece], moments) for end in (0, 1)
            )

            def of_block(block: slice) -> Tensor:
                rows = [
                    self._take(sources, at_source[block]),
                    self._take(targets, at_target[block]),
                ]
                if features is not None:
                    rows.append(self._upload(features[piece][block]))
                return self._with_knn(self._decoder(*rows), *pairs[:, piece][:, block])

            return self._in_blocks(len(at_source), _BLOCK_VALUES // sources.size(1), of_block)

        # With times, each pair has rows of its own, so only some are held at once.
        size = pairs.shape[1] if times is None else _MOST_TIMED_PAIRS
        return torch.cat(
            [of_piece(slice(start, start + size)) for start in range(0, pairs.shape[1], size)]
        )

    def against_rows(
        self,
        pairs: Array,
        negatives: Array,
        times: Array | None,
        measure: Callable[[Tensor, Tensor], Tensor],
    ) -> Tensor:
        """Returns `measure` of each pair's score and the scores of its row of `negatives`."""
        sources, at_source = self._rows(0, pairs[0], times)

        def of_period(group: Array, moment: int | None) -> Tensor:
            is_used = np.zeros(self._links.size[1], bool)
            is_used[pairs[1, group]] = True
            for piece in np.array_split(group, negatives.size // _BLOCK_VALUES + 1):
                is_used[negatives[piece]] = True
            targets = self._rows_at(1, np.flatnonzero(is_used), moment)
            row_of = is_used.cumsum() - 1

            def of_block(block: slice) -> Tensor:
                chosen = group[block]
                nodes = np.column_stack([pairs[1, chosen], negatives[chosen]])
                places = row_of[nodes]
                rows = self._take(sources, at_source[chosen, None]), self._take(targets, places)
                scores = self._with_knn(
                    self._decoder(*rows).squeeze(2), pairs[0, chosen, None], nodes
                )
                return measure(scores[:, 0], scores[:, 1:]) + _nan_unless_finite(scores)

            size = _BLOCK_VALUES // (sources.size(1) * (negatives.shape[1] + 1))
            return self._in_blocks(len(group), size, of_block)

        return self._by_period(times, pairs.shape[1], of_period)

    def filtered_ranks(self, pairs: Array, times: Array | None, end: int) -> Tensor:
        """Returns the rank of each pair's other end, for its node at `end`.

        The candidates are all the nodes that this node has no link to in any split.
        """

        def rank(chosen: Array, queries: Tensor, candidates: Tensor) -> Tensor:
            hidden = self._links.partners(SPLITS, end, pairs[end, chosen])
            true_ends = self._take(candidates, pairs[1 - end, chosen])
            query_nodes = pairs[end, chosen]
            total = queries.new_ones(len(queries), dtype=torch.float64)
            # The true ends are scored in each block's product, so that rounding cannot break a tie.
            for _, scores, fault in self._score_blocks(
                end, query_nodes, queries, candidates, hidden, true_ends
            ):
                others, positive = (
                    scores[:, : -len(true_ends)],
                    scores[:, -len(true_ends) :].diagonal(),
                )
                positive = self._with_knn(positive, *pairs[:, chosen])
                total += places_behind(positive, others) + fault
            return total

        return self._against_all(end, pairs[end], times, rank)

    def top_k(
        self, sources: Array, times: Array | None, k: int, known: tuple[str, ...]
    ) -> tuple[Array, Array]:
        """Returns each source's `k` best targets and their scores.

        Targets that it has a link to in the `known` splits are left out. Where too few remain, the
        target is -1 and the score is -inf.
        """
        k = min(k, self._links.size[1])
        require_memory(
            len(sources) * k * _BYTES_PER_LISTED,
            f"The best {k:,} targets of {len(sources):,} nodes",
            "Lower --top-k, or choose fewer nodes with --ids.",
        )

        def best(chosen: Array, queries: Tensor, candidates: Tensor) -> Tensor:
            scores = queries.new_empty((len(queries), 0))
            nodes = scores.long()
            hidden = self._links.partners(known, 0, sources[chosen])
            faults = queries.new_zeros((), dtype=torch.float64)
            for start, block, fault in self._score_blocks(
                0, sources[chosen], queries, candidates, hidden
            ):
                faults = faults + fault
                top, places = block.topk(min(k, block.size(1)))
                scores, nodes = torch.cat([scores, top], 1), torch.cat([nodes, places + start], 1)
                scores, places = scores.topk(min(k, scores.size(1)))
                nodes = nodes.gather(1, places)
            return torch.stack(
                [nodes.masked_fill(scores.isneginf(), -1).double() + faults, scores], 1
            )

        nodes, scores = self._against_all(0, sources, times, best).unbind(1)
        return nodes.long().numpy(), scores.float().numpy()

    def _against_all(
        self,
        end: int,
        nodes: Array,
        times: Array | None,
        work: Callable[[Array, Tensor, Tensor], Tensor],
    ) -> Tensor:
        """Returns the results of `work` for all `nodes`, computed by period and in blocks.

        `work` takes some positions among `nodes`, their embeddings, and those of all candidates.
        """
        rows, places = self._rows(end, nodes, times)

        def of_period(group: Array, moment: int | None) -> Tensor:
            candidates = self._candidates(1 - end, moment)
            return self._in_blocks(
                len(group),
                min(_MOST_QUERIES, _BLOCK_VALUES // (_MOST_QUERIES * self._decoder.cost)),
                lambda block: work(
                    group[block], self._take(rows, places[group[block]]), candidates
                ),
            )

        return self._by_period(times, len(nodes), of_period)

    def _candidates(self, end: int, moment: int | None) -> Tensor:
        """Returns the embeddings of all nodes at `end` as of `moment`, and caches them.

        They move to the device if they take less than half of its free memory.
        """
        if (table := self._kept.get((end, moment))) is None:
            self._kept.clear()  # Two tables may not fit.
            table = self._rows_at(end, np.arange(self._links.size[end]), moment)
            if self._device.pins and 2 * table.nbytes < self._device.free_bytes():
                table = self._device.upload(table)
            self._kept[end, moment] = table
        return table

    def _score_blocks(
        self,
        end: int,
        query_nodes: Array,
        queries: Tensor,
        candidates: Tensor,
        hidden: Array,
        *appended: Tensor,
    ) -> Iterator[tuple[int, Tensor, Tensor]]:
        """Scores the queries against the candidates, and yields three values for each block.

        These are the index of its first candidate, its scores, which are -inf for the `hidden`
        pairs, and a number to add to the result, which is NaN unless all of the decoder's scores
        were finite.
        """
        hidden = hidden[:, hidden[1].argsort()]
        size = max(1, _BLOCK_VALUES // (len(queries) * self._decoder.cost))
        similar = None if self.knn is None else self.knn.knn.against_all(end, query_nodes).tocsc()
        for start in range(0, len(candidates), size):
            block = self._upload(candidates[start : start + size]).float()
            block = torch.cat([block, *appended]) if appended else block
            pair = (queries, block) if end == 0 else (block, queries)
            scores = self._decoder.all_pairs(*pair)
            scores, fault = scores if end == 0 else scores.T, _nan_unless_finite(scores)
            if self.knn is not None and similar is not None:
                term = self.knn.of(similar[:, start : start + size].toarray())
                scores[:, : term.size(1)] += self._upload(term)
            rows, nodes = hidden[:, slice(*hidden[1].searchsorted([start, start + size]))]
            places = self._upload(torch.from_numpy(np.stack([rows, nodes - start])))
            scores.index_put_(tuple(places), scores.new_full((), -torch.inf))
            yield start, scores, fault

    def _with_knn(self, scores: Tensor, sources: Array, targets: Array) -> Tensor:
        if self.knn is None:
            return scores
        similar = self.knn.knn.of_pairs(
            *(nodes.ravel() for nodes in np.broadcast_arrays(sources, targets))
        )
        return scores + self._upload(self.knn.of(similar)).reshape(scores.shape)

    def _rows(self, end: int, nodes: Array, times: Array | None) -> tuple[Tensor, Array]:
        """Returns an embedding for each distinct node and time, and each entry's index."""
        if times is None:
            distinct, places = np.unique(nodes, return_inverse=True)
            return self._encode(end, distinct, None), places
        pairs, places = np.unique(np.stack([nodes, times]), return_inverse=True, axis=1)
        return self._encode(end, pairs[0].copy(), pairs[1].copy()), places.reshape(-1)

    def _rows_at(self, end: int, nodes: Array, moment: int | None) -> Tensor:
        return self._encode(end, nodes, None if moment is None else np.full(len(nodes), moment))

    def _take(self, table: Tensor, places: Array) -> Tensor:
        """Returns the rows at `places` on the device, as float32 since narrower scores tie."""
        index = torch.from_numpy(places)
        return self._upload(table[index if table.is_cpu else self._upload(index)]).float()

    def _upload(self, tensor: Tensor) -> Tensor:
        """Copies a tensor to the device through pinned memory, so that the host need not wait."""
        if not (self._device.pins and tensor.is_cpu):
            return tensor
        uploaded: Tensor = self._device.upload(tensor.pin_memory())
        return uploaded

    def _by_period(
        self, times: Array | None, count: int, work: Callable[[Array, int | None], Tensor]
    ) -> Tensor:
        """Calls `work` for each period, and returns the results in the order of `times`."""
        periods = self._periods.of(times, count)
        order = np.concatenate([group for group, _ in periods]).argsort()
        results = torch.cat([work(*period) for period in periods])
        checked(results.nan_to_num(torch.nan, neginf=0))
        return results[torch.from_numpy(order)]

    def _in_blocks(self, count: int, size: int, work: Callable[[slice], Tensor]) -> Tensor:
        """Divides the blocks among the processes, and returns all results of `work` in order.

        The blocks are the same for any number of processes, and so are the results.
        """
        size, ranks = max(size, 1), self._ranks
        blocks = [slice(start, start + size) for start in range(0, count, size)]
        first, last = (len(blocks) * rank // ranks.count for rank in (ranks.rank, ranks.rank + 1))

        def own_results() -> list[Tensor]:
            device = self._device
            results = [device.download_later(work(block)) for block in blocks[first:last]]
            device.current_stream().synchronize()
            return results

        with torch.no_grad():
            by_rank = ranks.from_each(own_results)
        return torch.cat([result for rank_results in by_rank for result in rank_results])


def places_behind(positives: Tensor, negatives: Tensor) -> Tensor:
    """Counts the negatives in its row that score above each positive. A tie counts half."""
    positives = positives.unsqueeze(1)
    return ((negatives > positives).sum(1) + (negatives >= positives).sum(1)).double() / 2


def _nan_unless_finite(scores: Tensor) -> Tensor:
    """Returns 0 if all scores are finite, and otherwise NaN.

    Adding this to a result lets the host check the scores without waiting for each block.
    """
    return scores.sum(dtype=torch.float64) * 0


def checked(scores: Tensor) -> Tensor:
    """Returns the scores, unless any is NaN or infinite.

    NaN compares false with everything, which would rank it first.
    """
    if not scores.sum(dtype=torch.float64).isfinite():
        raise ValueError(
            "The model gave NaN or infinite scores for some links. Look for NaN or huge values in "
            "x, or lower train.learning_rate."
        )
    return scores
