"""This module plans the splits that `--make-split`, `--hold-out` and `--split-at` ask for."""

from dataclasses import replace
from typing import TypeVar

from salient.convert.guess.options import TableOptions
from salient.convert.plan import SplitPlan, TablePlan
from salient.graph.moments import read_moment

PlanT = TypeVar("PlanT", bound=TablePlan)


def with_made_split(
    plan: PlanT, options: TableOptions, fractions: tuple[float, float] | None, unit: str | None
) -> PlanT:
    """Returns the plan with the split that the options ask for, if they ask for one.

    `fractions` are those of `--make-split` or `--hold-out`, whichever applies to the table. `unit`
    is the store's unit of time.
    """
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
