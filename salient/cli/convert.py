"""This module implements `salient convert`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from salient._checks import user_path
from salient.catalogue.small import cora_as_npz, is_cora
from salient.cli.info import describe
from salient.convert.guess.options import CHOICES, flag_of
from salient.convert.ogb.registry import NAMES
from salient.convert.options import FEATURE_DTYPES, ConvertOptions
from salient.convert.reporting import Reporter
from salient.store.inspecting import summarise
from salient.store.manifest import FILE_NAME
from salient.store.parts import any_part, parts_in

_FEATURES, _OGB = "How the features are stored", "OGB datasets"
_FILES, _TEXT = "Your own files", "Text that cannot be worked out"
_PREPARING = "Preparing columns"
_NOT_OF_TABLES = "paths", "overwrite", "download", "url", "plan"
_FOR_CORA = "hold_out", "per_source", "seed", "scale"


def _switch(flag: str, about: str, panel: str | None = None) -> Any:
    return typer.Option(flag, help=about, rich_help_panel=panel)


def _value(metavar: str, about: str, panel: str | None = _FILES) -> Any:
    return typer.Option(metavar=metavar, help=about, rich_help_panel=panel)


def _choice(key: str, about: str, panel: str = _FILES) -> Any:
    return _value("|".join(CHOICES[key]), about, panel)


def convert(
    context: typer.Context,
    paths: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[SOURCE] DEST",
            help="A store, an OGB name or archive, or an OGB, IGB or Cora folder. Not for tables.",
        ),
    ] = None,
    undirected: Annotated[
        bool, _switch("--undirected", "Add each edge's reverse, unless it is listed.")
    ] = False,
    self_loops: Annotated[
        bool, _switch("--self-loops", "Give a loop to each node that has none.")
    ] = False,
    dtype: Annotated[
        str | None,
        _value("|".join(FEATURE_DTYPES), "The default is float32, or a store's own.", _FEATURES),
    ] = None,
    reorder: Annotated[
        bool, _switch("--reorder", "Put often-sampled and related rows together.", _FEATURES)
    ] = False,
    compress: Annotated[
        str | None,
        _value("zstd[:LEVEL]", "Compress losslessly, at a level from 1 to 22.", _FEATURES),
    ] = None,
    parts: Annotated[
        int | None, _value("COUNT", "Partition the features for this many machines.", _FEATURES)
    ] = None,
    max_memory: Annotated[
        str | None, _value("SIZE", "A cap on the process's memory, such as 2GB.", None)
    ] = None,
    overwrite: Annotated[bool, _switch("--overwrite", "Replace a store at DEST.")] = False,
    download: Annotated[
        bool, _switch("--download", "Download the archive if it is missing.", _OGB)
    ] = False,
    url: Annotated[str | None, _value("ADDRESS", "A mirror of the archive.", _OGB)] = None,
    edges: Annotated[
        list[str] | None, _value("FILE", "A row per edge, in a file, a folder or a pattern.")
    ] = None,
    nodes: Annotated[
        list[str] | None, _value("FILE", "A row per node. This and --edges may be repeated.")
    ] = None,
    src: Annotated[list[str] | None, _value("COLUMN", "Each edge's source.")] = None,
    dst: Annotated[list[str] | None, _value("COLUMN", "Each edge's destination.")] = None,
    weight: Annotated[list[str] | None, _value("COLUMN", "Each edge's weight.")] = None,
    time: Annotated[str | None, _value("COLUMN", "Each edge's or node's time.")] = None,
    id: Annotated[list[str] | None, _value("COLUMN", "Each node's id.")] = None,
    label: Annotated[str | None, _value("COLUMNS", "Each node's class or targets.")] = None,
    split: Annotated[
        str | None, _value("COLUMN", "Each row's split: train, valid or test.")
    ] = None,
    features: Annotated[
        str | None, _value("COLUMNS", "The features, as in age,height or 'f*' or 3-10.")
    ] = None,
    text_ids: Annotated[
        bool, _switch("--text-ids", "Keep ids as text, even if they look like numbers.", _FILES)
    ] = False,
    edge_type: Annotated[
        list[str] | None,
        _value("A,RELATION,B", "Make a heterogeneous graph, as in user,rates,movie."),
    ] = None,
    node_type: Annotated[
        list[str] | None, _value("TYPE", "The node type that --nodes lists.")
    ] = None,
    header: Annotated[
        bool | None, _switch("--header/--no-header", "Whether a row names the columns.", _TEXT)
    ] = None,
    delimiter: Annotated[
        str | None, _value("CHAR", "The delimiter, or 'tab' or 'space'.", _TEXT)
    ] = None,
    decimal: Annotated[str | None, _value(".|,", "The decimal mark.", _TEXT)] = None,
    encoding: Annotated[
        str | None, _value("NAME", "The text encoding, such as cp1251.", _TEXT)
    ] = None,
    comment: Annotated[str | None, _value("TEXT", "What starts a comment line.", _TEXT)] = None,
    date_format: Annotated[
        str | None, _value("FORMAT", "The format of dates, such as %d/%m/%Y.", _TEXT)
    ] = None,
    schema: Annotated[Path | None, _value("FILE", "Several tables, described in YAML.")] = None,
    plan: Annotated[
        bool, _switch("--plan", "Print all that was decided as a schema, and stop.", _FILES)
    ] = False,
    labels: Annotated[
        str | None, _value("FILE", "A row per example: a node's id, a time and a label.")
    ] = None,
    label_type: Annotated[str | None, _value("TYPE", "Which nodes --labels is about.")] = None,
    no_label: Annotated[str | None, _value("VALUES", "Further values that mean no label.")] = None,
    valid_edges: Annotated[list[str] | None, _value("FILE", "The validation links.")] = None,
    test_edges: Annotated[list[str] | None, _value("FILE", "The test links.")] = None,
    edge_id: Annotated[str | None, _value("COLUMN", "Each edge's own id.")] = None,
    time_unit: Annotated[
        str | None, _choice("time_unit", "The unit of times that are numbers.", _TEXT)
    ] = None,
    skip_lines: Annotated[int | None, _value("COUNT", "The lines above the table.", _TEXT)] = None,
    footer: Annotated[
        bool | None, _switch("--footer/--no-footer", "Whether to skip the last row.", _TEXT)
    ] = None,
    adjacency: Annotated[
        bool | None,
        _switch("--adjacency/--no-adjacency", "Whether a line lists a node's targets.", _TEXT),
    ] = None,
    relation: Annotated[
        list[str] | None, _value("COLUMN", "Make an edge type of each value.")
    ] = None,
    edge_label: Annotated[str | None, _value("COLUMNS", "Each edge's class or targets.")] = None,
    edge_features: Annotated[str | None, _value("COLUMNS", "Each edge's features.")] = None,
    label_kind: Annotated[str | None, _choice("label_kind", "What the labels are.")] = None,
    unknown_ends: Annotated[
        str | None, _choice("unknown_ends", "What to do if an edge's end is empty or in no table.")
    ] = None,
    keep_parallel: Annotated[
        bool, _switch("--keep-parallel", "With --undirected, merge no edges.")
    ] = False,
    categorical: Annotated[str | None, _value("COLUMNS", "Make these one-hot.", _PREPARING)] = None,
    max_categories: Annotated[
        int | None,
        _value(
            "COUNT",
            "Pool a column's values beyond the COUNT commonest. The default is 100.",
            _PREPARING,
        ),
    ] = None,
    separator: Annotated[
        str | None,
        _value("CHARS", "What separates a cell's categories, if not | or ;.", _PREPARING),
    ] = None,
    fill: Annotated[str | None, _choice("fill", "Fill gaps, and mark them.", _PREPARING)] = None,
    scale: Annotated[str | None, _choice("scale", "Scale numbers and dates.", _PREPARING)] = None,
    make_split: Annotated[
        str | None, _value("SHARES", "Split the labelled nodes, as in 0.8,0.1,0.1.", _PREPARING)
    ] = None,
    hold_out: Annotated[
        str | None, _value("SHARES", "Links for validation and test, as in 0.05,0.1.", _PREPARING)
    ] = None,
    split_at: Annotated[
        str | None, _value("DATE,DATE", "When validation and test begin.", _PREPARING)
    ] = None,
    per_source: Annotated[
        bool, _switch("--per-source", "Apply --hold-out to each source's own links.", _PREPARING)
    ] = False,
    seed: Annotated[
        int | None, _value("NUMBER", "The seed of the random split.", _PREPARING)
    ] = None,
    like: Annotated[
        Path | None,
        _value("STORE", "Reuse this store's columns, options, statistics and classes.", _PREPARING),
    ] = None,
) -> None:
    """Convert your own tables, a dataset or a store into a store, which opens at once."""
    # These are imported here so that other commands do not wait for pyarrow.
    from salient.convert.from_tables import convert_schema, planned_schema
    from salient.convert.guess.flags import schema_of_flags
    from salient.convert.igb import convert_igb, is_igb
    from salient.convert.ogb.conversion import convert_ogb
    from salient.convert.recoding import recode

    has_tables = bool(edges) or schema is not None
    if plan and not has_tables:
        raise ValueError("--plan is for your own files, so it needs --edges or --schema.")
    paths = paths or (["."] if plan else [])
    if len(paths) != (1 if has_tables else 2) or not all(paths):
        raise ValueError(
            "convert takes SOURCE DEST, or --edges FILE or --schema FILE and DEST, but got "
            f"{' '.join(paths)!r}."
        )
    source, destination = user_path(paths[0]), user_path(paths[-1])
    options = ConvertOptions(
        undirected, self_loops, dtype, max_memory, reorder, compress, keep_parallel, parts
    )
    given = {
        key: value
        for key, value in context.params.items()
        if key not in (*vars(options), *_NOT_OF_TABLES)
        and value not in (None, (), [])
        and (value is not False or key in ("header", "footer", "adjacency"))
    }
    # A store that is named after its dataset must not hide that dataset.
    is_store = (any_part(source) / FILE_NAME).is_file() and paths[0] not in NAMES
    is_igb_folder = not has_tables and not is_store and is_igb(source)
    if not has_tables and not is_store and is_cora(source):
        if stray := [key for key in given if key not in _FOR_CORA]:
            raise ValueError(f"{flag_of(stray[0])} is for your own files, so it needs --edges.")
        tables = str(context.with_resource(cora_as_npz(source)))
        has_tables, given = True, given | {"edges": [tables], "nodes": [tables]}
    stray = [key for key in given if not (is_igb_folder and key == "label")]
    if stray and not has_tables:
        raise ValueError(f"{flag_of(stray[0])} is for your own files, so it needs --edges.")
    if (download or url is not None) and (has_tables or is_store or is_igb_folder):
        other = (
            "your own tables" if has_tables else f"the {'store' if is_store else 'folder'} {source}"
        )
        raise ValueError(f"--download and --url are for OGB datasets, not for {other}.")
    if has_tables:
        described = schema_of_flags(given, Reporter().note)
        if plan:
            print(planned_schema(described, options), end="")
            return
        convert_schema(described, destination, options, overwrite=overwrite)
    elif is_store:
        recode(source, destination, options, overwrite=overwrite)
    elif is_igb_folder:
        convert_igb(source, destination, options, label, overwrite=overwrite)
    else:
        convert_ogb(paths[0], destination, options, overwrite=overwrite, download=download, url=url)
    stores = parts_in(destination.resolve()) or [destination]
    print(*describe(destination, [summarise(store) for store in stores]), sep="\n")
