"""Bringing what earlier releases stored into today's form."""

from typing import Any

LOADER_PICKLE_VERSION = 1
_ORDER_ARGUMENTS = ("seed", "shard", "shuffle_block")


def loader_pickle(state: dict[str, Any]) -> dict[str, Any]:
    """A loader's pickle without a version is the loader's own dict of attributes."""
    if "_plan" not in state:
        if state["version"] > LOADER_PICKLE_VERSION:
            raise ValueError(
                f"This loader was pickled in format {state['version']}, but this release of "
                f"salient reads formats up to {LOADER_PICKLE_VERSION}. Upgrade salient."
            )
        return state
    attributes: dict[str, Any] = state | {"_has_seeded": True}
    plan, given, stats = (attributes.pop(name) for name in ("_plan", "_additions", "stats"))
    for name in ("_held", "_seeds_read_from"):
        attributes.pop(name, None)
    order = {name: given[name] for name in _ORDER_ARGUMENTS if name in given}
    device = {name: value for name, value in given.items() if name not in order}
    order |= {name: getattr(plan._order, name) for name in ("batch_size", "shuffle", "drop_last")}
    order |= {"generator": plan._generator, "batch_sampler": plan._order.batches}
    return {
        "attributes": attributes,
        "order": order,
        "device": device,
        "plan": plan.state_for_copy(),
        "stats": vars(stats),
    }
