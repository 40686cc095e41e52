"""This module splits a table of labels, which may have any number of examples for a node."""

import numpy as np

from salient._arrays import Array
from salient.convert.plan import SplitPlan
from salient.convert.splitting import is_labelled, split_rows
from salient.graph.overlaps import SPLITS


def split_examples(
    nodes: Array, values: dict[str, Array], node_times: Array | None, plan: SplitPlan
) -> dict[str, tuple[Array, dict[str, Array]]]:
    """Returns each split's nodes with their `y` and `time`. Rows in no split go to `other`."""
    y, times = values["y"], values.get("time", None if node_times is None else node_times[nodes])
    if plan.is_given:
        rows = {name: np.flatnonzero(values[name]) for name in SPLITS if name in values}
    elif not plan.is_made:
        rows = {"train": np.flatnonzero(is_labelled(y))}
    elif times is not None:
        rows = split_rows(y, times, plan)
    else:  # Without times, a node's examples stay in one split, or they would leak its label.
        labelled = np.flatnonzero(is_labelled(y))
        _, firsts, owners = np.unique(nodes[labelled], return_index=True, return_inverse=True)
        by_node = split_rows(y[labelled[firsts]], None, plan)
        rows = {name: labelled[np.isin(owners, members)] for name, members in by_node.items()}
    is_other = np.ones(len(nodes), bool)
    for members in rows.values():
        is_other[members] = False
    if is_other.any():
        rows["other"] = np.flatnonzero(is_other)
    known = {key: values[key] for key in ("y", "time") if key in values}
    return {
        name: (nodes[members], {key: column[members] for key, column in known.items()})
        for name, members in rows.items()
    }
