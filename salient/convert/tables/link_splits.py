"""Deciding which links of each type are held out, so that no other table gives them away."""

from collections.abc import Sequence

import numpy as np

from salient.convert import holding_out
from salient.convert.builder import Builder
from salient.convert.edges import FEATURES, ID, LABEL, TIME
from salient.convert.holding_out import PARTS, TEST, TRAIN, VALID, Cut, HeldLinks, LinkKeys
from salient.convert.splitting import outside_times
from salient.convert.tables.edge_set import EdgeSet
from salient.graph.topology import REVERSE_PREFIX, ends, title_of

_NEVER = 2**63 - 1


def split_links(sets: Sequence[EdgeSet], builder: Builder) -> int | None:
    """Returns the time of the earliest link that is held out, if links have times."""
    cuts: dict[object, Cut] = {}
    followers: list[EdgeSet] = []
    starts = []
    # A split that is given leads one that is made, and a type leads its reverse.
    for edges in sorted(sets, key=lambda a: (not a.has_given_split, _is_reverse(a))):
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
                alike = [a for a in sets if a.plan.split == plan and a.has_times]
                times = (a.times_of(records) for a in alike for records in a.records())
                count = sum(a.spool.count for a in alike)
                cuts[plan] = holding_out.cut_by_fractions(times, count, plan.fractions, builder)
            edges.cut = cuts[plan]
        else:
            _choose(edges, builder)
        starts.append(_check_sizes(edges))
        others = [a for a in sets if a is not edges and not (a.is_split or a in followers)]
        followers += _lead(
            edges, [a for a in others if ends(a.type) == ends(edges.type)[::-1]], builder
        )
    return min((start for start in starts if start is not None), default=None)


def _is_reverse(edges: EdgeSet) -> bool:
    return edges.type is not None and edges.type[1].startswith(REVERSE_PREFIX)


def _choose(edges: EdgeSet, builder: Builder) -> None:
    """All relations between two nodes of one type go together, since one may invert another."""
    plan = edges.plan.split
    keys = LinkKeys(edges.joins_one_type, not edges.joins_one_type, plan.seed)
    sources = edges.ends[0].numbering.count if plan.per_source else None
    fractions = plan.fractions or ()
    edges.held = holding_out.chosen(edges.records(), edges.spool, keys, fractions, sources, builder)
    if sources is not None and TIME in edges.dtypes:
        # What repeats an old link after a held-out one is held out too.
        moments = np.full((len(PARTS), sources), _NEVER - 1)
        first_seen = edges.held.links
        np.minimum.at(moments, (first_seen["part"], first_seen["source"]), first_seen[TIME])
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
    count = sum(int((held.parts_of(a) != a["part"]).sum()) for a in edges.records())
    links, parts = held.links["link"], held.links["part"]
    count += int(((links[1:] == links[:-1]) & (parts[1:] != parts[:-1])).sum())
    if count > 0:
        either_way = ", counting both ways as --undirected does" if keys.is_unordered else ""
        raise ValueError(
            f"{edges.origin}: {count:,} links are in two splits{either_way}, so a score would come "
            "from data that the model has seen. Put each into one split."
        )
    if plan.undirected and edges.joins_one_type and has_relations:
        edges.one_way = held.reversed()


def _check_sizes(edges: EdgeSet) -> int | None:
    """Returns the time of its earliest held-out link, unless each source has its own."""
    plan, sizes, bounds, start = edges.plan.split, np.zeros(len(PARTS), np.int64), [], _NEVER
    for records in edges.records():
        sizes += np.bincount(records["part"], minlength=len(PARTS))
        if edges.has_times:
            times = edges.times_of(records)
            bounds += [times.min(), times.max()]
            start = int(times[records["part"] != TRAIN].min(initial=start))
    if plan.moments is not None and sizes[TRAIN] in (0, sizes.sum()):
        raise ValueError(f"{edges.origin}: {outside_times(plan.moments, np.array(bounds))}")
    for part, fraction in zip((VALID, TEST), plan.fractions or (), strict=False):
        # One of several types may have ended before the moments that they share.
        if fraction > 0 and sizes[part] == 0 and (edges.held or edges.cut is None):
            raise ValueError(
                f"--hold-out leaves {PARTS[part]} none of the links in {edges.origin}."
            )
    return None if start == _NEVER or plan.per_source else start


def _lead(leader: EdgeSet, opposites: Sequence[EdgeSet], builder: Builder) -> list[EdgeSet]:
    """Those that mirror the leader lose its held-out links too, and are returned."""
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
    """It does if it is named so, or if half of either table is the other's reverse."""
    if edges.type and leader.type and _is_reverse(edges) != _is_reverse(leader):
        names = {a[1].removeprefix(REVERSE_PREFIX) for a in (edges.type, leader.type)}
        if len(names) == 1:
            return True
    found = sum(int((held.parts_of(records) != TRAIN).sum()) for records in edges.records())
    expected = len(held.links["link"]) * min(1, edges.spool.count / leader.spool.count)
    return found > 0 and 2 * found >= expected
