"""This module decides which links of each type are held out, so that no table leaks them."""

from collections.abc import Sequence

import numpy as np

from salient.convert import holding_out
from salient.convert.builder import Builder
from salient.convert.edges import FEATURES, ID, LABEL, TIME
from salient.convert.holding_out import TEST, TRAIN, VALID, Cut, HeldLinks, LinkKeys
from salient.convert.splitting import outside_times
from salient.convert.tables.edge_set import EdgeSet
from salient.graph.overlaps import SPLITS
from salient.graph.topology import REVERSE_PREFIX, ends, title_of

_NEVER = 2**63 - 1


def split_links(sets: Sequence[EdgeSet], builder: Builder) -> int | None:
    """Splits the links of each edge set whose plan asks for it, and of the sets that mirror it.

    It returns the time of the earliest held-out link, or None if there is no such time.
    """
    cuts: dict[object, Cut] = {}
    followers: list[EdgeSet] = []
    starts = []
    # Given splits come before made ones, and a type before its reverse, which then follows it.
    for edges in sorted(sets, key=lambda edges: (not edges.has_given_split, _is_reverse(edges))):
        plan = edges.plan.split
        if edges in followers or not (edges.has_given_split or plan.is_made):
            continue
        if edges.has_given_split:
            _keep_given(edges, builder)
        elif plan.moments is not None:
            if not edges.has_times:
                raise ValueError(
                    f"--split-at needs times, but {edges.origin} has none. See --time."
                )
            edges.cut = Cut(*plan.moments)
        elif plan.fractions is not None and edges.has_times and not plan.per_source:
            if plan not in cuts:  # All such types are cut at the same moments.
                alike = [other for other in sets if other.plan.split == plan and other.has_times]
                times = (other.times_of(records) for other in alike for records in other.records())
                count = sum(other.spool.count for other in alike)
                cuts[plan] = holding_out.cut_by_fractions(times, count, plan.fractions, builder)
            edges.cut = cuts[plan]
        else:
            _choose(edges, builder)
        starts.append(_check_sizes(edges))
        others = [
            other
            for other in sets
            if other is not edges and not (other.is_split or other in followers)
        ]
        opposites = [other for other in others if ends(other.type) == ends(edges.type)[::-1]]
        followers += _split_mirrors(edges, opposites, builder)
    return min((start for start in starts if start is not None), default=None)


def _is_reverse(edges: EdgeSet) -> bool:
    return edges.type is not None and edges.type[1].startswith(REVERSE_PREFIX)


def _choose(edges: EdgeSet, builder: Builder) -> None:
    """Holds out the plan's fractions of the links, at random or for each source.

    All relations between two nodes of one type are held out together, since one may be the inverse
    of another.
    """
    plan = edges.plan.split
    keys = LinkKeys(edges.joins_one_type, not edges.joins_one_type, plan.seed)
    sources = edges.ends[0].numbering.count if plan.per_source else None
    fractions = plan.fractions or ()
    edges.held = holding_out.chosen(edges.records(), edges.spool, keys, fractions, sources, builder)
    if sources is not None and TIME in edges.dtypes:
        # A row that repeats an old link after its source's first held-out link is held out too.
        moments = np.full((len(SPLITS), sources), _NEVER - 1)
        first_seen = edges.held.links
        np.minimum.at(moments, (first_seen["split"], first_seen["source"]), first_seen[TIME])
        edges.cut = Cut(moments[VALID] + 1, moments[TEST] + 1)


def _keep_given(edges: EdgeSet, builder: Builder) -> None:
    """Refuses a link that is in two splits, unless its rows may be different events."""
    plan = edges.plan
    if {LABEL, FEATURES} & edges.dtypes.keys() and ID not in edges.dtypes:
        return
    has_relations, identity = plan.relation is not None, tuple({TIME, ID} & edges.dtypes.keys())
    is_unordered = plan.undirected and edges.joins_one_type and not has_relations
    keys = LinkKeys(is_unordered, True, columns=tuple(sorted(identity)))
    held = holding_out.marked(edges.records(), keys, builder)
    count = sum(
        int((held.splits_of(records) != records["split"]).sum()) for records in edges.records()
    )
    links, splits = held.links["link"], held.links["split"]
    count += int(((links[1:] == links[:-1]) & (splits[1:] != splits[:-1])).sum())
    if count > 0:
        either_way = ", counting both ways as --undirected does" if keys.is_unordered else ""
        raise ValueError(
            f"{edges.origin}: {count:,} links are in two splits{either_way}, so a score would come "
            "from data that the model has seen. Put each into one split."
        )
    if plan.undirected and edges.joins_one_type and has_relations:
        edges.one_way = held.reversed()


def _check_sizes(edges: EdgeSet) -> int | None:
    """Refuses a split that was asked for but left empty, and returns the first held-out time.

    It returns None if no held-out link has a time, or if each source is split at its own times.
    """
    plan, sizes, bounds, start = edges.plan.split, np.zeros(len(SPLITS), np.int64), [], _NEVER
    for records in edges.records():
        sizes += np.bincount(records["split"], minlength=len(SPLITS))
        if edges.has_times:
            times = edges.times_of(records)
            bounds += [times.min(), times.max()]
            start = int(times[records["split"] != TRAIN].min(initial=start))
    if plan.moments is not None and sizes[TRAIN] in (0, sizes.sum()):
        raise ValueError(f"{edges.origin}: {outside_times(plan.moments, np.array(bounds))}")
    for split, fraction in zip((VALID, TEST), plan.fractions or (), strict=False):
        # When several types are cut at the same moments, one may have no links that late.
        if fraction > 0 and sizes[split] == 0 and (edges.held or edges.cut is None):
            raise ValueError(
                f"--hold-out leaves {SPLITS[split]} none of the links in {edges.origin}."
            )
    return None if start == _NEVER or plan.per_source else start


def _split_mirrors(
    leader: EdgeSet, opposites: Sequence[EdgeSet], builder: Builder
) -> list[EdgeSet]:
    """Holds out the leader's links from those `opposites` that mirror it, and returns those."""
    if not opposites:
        return []
    is_unordered = leader.joins_one_type and not leader.has_given_split
    held = holding_out.marked(leader.records(), LinkKeys(is_unordered, False), builder).reversed()
    mirrors = [edges for edges in opposites if _mirrors(edges, leader, held)]
    for edges in mirrors:
        has_same_times = edges.has_times and (TIME in edges.dtypes) == (TIME in leader.dtypes)
        if leader.cut is not None and leader.held is None and has_same_times:
            edges.cut = leader.cut
        else:
            edges.held = held
        builder.workspace.report.note(
            f"{title_of(edges.type)} mirrors {title_of(leader.type)}, so it loses the same links."
        )
    return mirrors


def _mirrors(edges: EdgeSet, leader: EdgeSet, held: HeldLinks) -> bool:
    """Returns whether `edges` are the reverse of `leader`.

    They are if one is named `rev_` of the other, or if they contain the reverses of at least half
    as many held-out links as a true mirror of their size would.
    """
    if edges.type and leader.type and _is_reverse(edges) != _is_reverse(leader):
        names = {
            edge_type[1].removeprefix(REVERSE_PREFIX) for edge_type in (edges.type, leader.type)
        }
        if len(names) == 1:
            return True
    found = sum(int((held.splits_of(records) != TRAIN).sum()) for records in edges.records())
    expected = len(held.links["link"]) * min(1, edges.spool.count / leader.spool.count)
    return found > 0 and 2 * found >= expected
