"""This module converts a user's tables: `guess/` makes a plan, and `tables/` follows it."""

import dataclasses
import tempfile
from pathlib import Path

from salient.convert.builder import build_store
from salient.convert.guess.like import EarlierStore
from salient.convert.guess.options import Schema
from salient.convert.guess.planning import make_plan
from salient.convert.guess.printing import as_schema
from salient.convert.options import EDGE_OPTIONS, ConvertOptions
from salient.convert.plan import Plan
from salient.convert.reporting import Reporter
from salient.convert.tables.conversion import convert_tables
from salient.convert.workspace import Workspace, working_memory


def convert_schema(
    schema: Schema, destination: Path, options: ConvertOptions, *, overwrite: bool = False
) -> None:
    """Converts the tables that `schema` describes into a store at `destination`."""
    if schema.like is not None:
        options = EarlierStore(schema.like).with_encoding(options)
    with build_store(destination, options, overwrite) as builder:
        plan = _plan(schema, options, builder.workspace)
        tables = *plan.edges, *plan.nodes, *filter(None, [plan.labels])
        names = [path.name for table in tables for path in table.sources]
        used = {
            key: True for key in EDGE_OPTIONS if any(getattr(edges, key) for edges in plan.edges)
        }
        builder.record(source=list(dict.fromkeys(names)), options=options.outcome | used)
        if plan.time_unit is not None:
            builder.record(time_unit=plan.time_unit)
        if schema.like is not None:
            builder.record(like=schema.like.name)
        convert_tables(plan, builder)


def planned_schema(schema: Schema, options: ConvertOptions) -> str:
    """Returns the plan for `schema` as the text of a schema, which is what `--plan` prints."""
    with tempfile.TemporaryDirectory() as scratch:
        workspace = Workspace(Path(scratch), working_memory(options.max_memory), Reporter())
        text = as_schema(_plan(schema, options, workspace), schema.like)
    if options.dtype or options.reorder or options.compress or options.parts:
        return f"# Pass --dtype, --reorder, --compress and --parts again with this schema.\n{text}"
    return text


def _plan(schema: Schema, options: ConvertOptions, workspace: Workspace) -> Plan:
    flags = {key: True for key in EDGE_OPTIONS if getattr(options, key)}
    return make_plan(dataclasses.replace(schema, shared=schema.shared.but(**flags)), workspace)
