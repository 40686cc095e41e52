"""Giving each table the split that the options ask to be made."""

from dataclasses import replace
from typing import TypeVar

from salient.convert.guess.options import TableOptions
from salient.convert.plan import SplitPlan, TablePlan
from salient.graph.moments import read_moment

Table = TypeVar("Table", bound=TablePlan)


def with_made_split(
    plan: Table, options: TableOptions, fractions: tuple[float, float] | None, unit: str | None
) -> Table:
    """`fractions` are those of `--make-split` or `--hold-out`, whichever applies to the table."""
    if fractions is not None and options.split_at:
        raise ValueError(
            f"{plan.sources[0]}: --split-at cannot be combined with --make-split or --hold-out."
        )
    if fractions is not None:
        per_source, seed = bool(options.per_source), options.seed or 0
        return replace(plan, split=SplitPlan(fractions=fractions, per_source=per_source, seed=seed))
    if not options.split_at:
        return plan
    moments = [read_moment("--split-at", text, unit) for text in options.listed("split_at")]
    if len(moments) != 2 or moments[0] > moments[1]:
        raise ValueError(
            "--split-at must be the two moments at which validation and test begin, such as "
            f"2023-01-01,2024-01-01, but is {','.join(options.listed('split_at'))!r}."
        )
    return replace(plan, split=SplitPlan(moments=(moments[0], moments[1])))
