"""`salient convert`."""

import dataclasses
from pathlib import Path
from typing import Annotated, Any

import typer

from salient._checks import user_path
from salient.cli.info import describe
from salient.datasets.convert.options import FEATURE_DTYPES, ConvertOptions
from salient.datasets.ogb.registry import NAMES
from salient.datasets.store.inspecting import summarise
from salient.datasets.store.manifest import FILE_NAME
from salient.datasets.tables.options import ColumnOptions, TextOptions

_FEATURES, _OGB = "How the features are stored", "OGB datasets"
_FILES, _TEXT = "Your own files", "Text that cannot be worked out"


def _switch(flag: str, about: str, panel: str | None = None) -> Any:
    return typer.Option(flag, help=about, rich_help_panel=panel)


def _value(metavar: str, about: str, panel: str | None = _FILES) -> Any:
    return typer.Option(metavar=metavar, help=about, rich_help_panel=panel)


def convert(
    paths: Annotated[
        list[str],
        typer.Argument(
            metavar="[SOURCE] DEST",
            help="A store, or an OGB name, archive or folder, unless --edges is given.",
        ),
    ],
    undirected: Annotated[
        bool, _switch("--undirected", "Add each edge's reverse, and merge duplicates.")
    ] = False,
    self_loops: Annotated[
        bool, _switch("--self-loops", "Give a loop to each node that has none.")
    ] = False,
    dtype: Annotated[
        str | None,
        _value("|".join(FEATURE_DTYPES), "By default float32, or that of a store.", _FEATURES),
    ] = None,
    reorder: Annotated[
        bool, _switch("--reorder", "Put often-sampled and related rows together.", _FEATURES)
    ] = False,
    compress: Annotated[
        str | None, _value("zstd[:LEVEL]", "Lossless. The level is from 1 to 22.", _FEATURES)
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
        Path | None, _value("FILE", "A row per edge: text, Parquet, Matrix Market, .npy or .npz.")
    ] = None,
    nodes: Annotated[Path | None, _value("FILE", "A row per node.")] = None,
    src: Annotated[str | None, _value("COLUMN", "Each edge's source.")] = None,
    dst: Annotated[str | None, _value("COLUMN", "Each edge's destination.")] = None,
    weight: Annotated[str | None, _value("COLUMN", "Each edge's weight.")] = None,
    time: Annotated[str | None, _value("COLUMN", "Each edge's or node's time.")] = None,
    node_id: Annotated[
        str | None,
        typer.Option("--id", metavar="COLUMN", help="Each node's id.", rich_help_panel=_FILES),
    ] = None,
    label: Annotated[str | None, _value("COLUMNS", "Each node's class or targets.")] = None,
    split: Annotated[str | None, _value("COLUMN", "train, valid or test for each node.")] = None,
    features: Annotated[str | None, _value("COLUMNS", "As in age,height or 'f*' or 3-10.")] = None,
    text_ids: Annotated[
        bool, _switch("--text-ids", "Keep ids as text, even if they look like numbers.", _FILES)
    ] = False,
    edge_type: Annotated[
        str | None, _value("A,RELATION,B", "Make a heterogeneous graph, as in user,rates,movie.")
    ] = None,
    node_type: Annotated[str | None, _value("A|B", "Which of the two --nodes lists.")] = None,
    header: Annotated[
        bool | None, _switch("--header/--no-header", "Whether a row names the columns.", _TEXT)
    ] = None,
    delimiter: Annotated[str | None, _value("CHAR", "Or 'tab' or 'space'.", _TEXT)] = None,
    decimal: Annotated[str | None, _value(".|,", "The decimal mark.", _TEXT)] = None,
    encoding: Annotated[str | None, _value("NAME", "Such as cp1251.", _TEXT)] = None,
    comment: Annotated[str | None, _value("TEXT", "What starts a comment line.", _TEXT)] = None,
    date_format: Annotated[str | None, _value("FORMAT", "Such as %d/%m/%Y.", _TEXT)] = None,
) -> None:
    """Convert an OGB dataset, your own files or a store into a store, which opens at once."""
    # Imported here so that other commands do not wait for pyarrow.
    from salient.datasets.convert.recoding import recode
    from salient.datasets.ogb.conversion import convert_ogb
    from salient.datasets.tables.conversion import convert_tables

    if len(paths) != (2 if edges is None else 1) or not all(paths):
        raise ValueError(
            f"convert takes SOURCE DEST, or --edges FILE and DEST, but got {' '.join(paths)!r}."
        )
    destination = user_path(paths[-1])
    options = ConvertOptions(undirected, self_loops, dtype, max_memory, reorder, compress)
    columns = ColumnOptions(
        src, dst, weight, time, node_id, label, split, features, text_ids, edge_type, node_type
    )
    text = TextOptions(header, delimiter, decimal, encoding, comment, date_format)
    source = user_path(paths[0])
    # A store that is named after its dataset must not hide that dataset.
    is_store = (source / FILE_NAME).is_file() and paths[0] not in NAMES
    given = ["--nodes"] * (nodes is not None) + _flags_set(columns) + _flags_set(text)
    if edges is None and given:
        raise ValueError(f"{given[0]} is for your own files, so it needs --edges.")
    if (download or url is not None) and (edges is not None or is_store):
        other = f"the store {source}" if edges is None else "--edges"
        raise ValueError(f"--download and --url are for OGB datasets, not for {other}.")
    if edges is not None:
        convert_tables(edges, nodes, destination, options, columns, text, overwrite=overwrite)
    elif is_store:
        recode(source, destination, options, overwrite=overwrite)
    else:
        convert_ogb(paths[0], destination, options, overwrite=overwrite, download=download, url=url)
    print(*describe(destination, summarise(destination)), sep="\n")


def _flags_set(options: Any) -> list[str]:
    fields = dataclasses.fields(options)
    return [
        f"--{f.name.replace('_', '-')}" for f in fields if getattr(options, f.name) != f.default
    ]
