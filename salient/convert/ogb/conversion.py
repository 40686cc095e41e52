"""This module converts an OGB dataset that is given by its name, its archive or its folder."""

import contextlib
import shlex
import zipfile
from pathlib import Path

from salient._checks import size_text, user_path
from salient.convert.builder import Builder, build_store
from salient.convert.edges import EdgeShape
from salient.convert.ogb.download import download_archive
from salient.convert.ogb.folders import find_files
from salient.convert.ogb.reading import read_dataset
from salient.convert.ogb.registry import NAMES, Dataset, describe
from salient.convert.options import ConvertOptions
from salient.convert.streams import Location, naming_damage, size_of
from salient.convert.workspace import require_disk

_OGB_ROOT = Path("dataset")
"""The `ogb` package downloads to this folder by default."""

# These counts of nodes, feature values and edges predict the disk needed before any download.
_PUBLISHED_SIZES = {
    "ogbn-arxiv": (169_343, 169_343 * 128, 1_166_243),
    "ogbn-products": (2_449_029, 2_449_029 * 100, 61_859_140),
    "ogbn-papers100M": (111_059_956, 111_059_956 * 128, 1_615_685_872),
    "ogbn-mag": (1_939_743, 736_389 * 128, 21_111_007),
    "ogbl-collab": (235_868, 235_868 * 128, 1_179_052),
    "ogbl-ppa": (576_289, 576_289 * 58, 21_231_931),
    "ogbl-citation2": (2_927_963, 2_927_963 * 128, 30_387_995),
}
_PAPERS_ARCHIVE_BYTES = 56 * 10**9


def convert_ogb(
    source: str,
    destination: Path,
    options: ConvertOptions,
    *,
    overwrite: bool = False,
    download: bool = False,
    url: str | None = None,
    expected: str | None = None,
) -> None:
    """Converts the OGB dataset `source`, which is a name or a path, into a store.

    `expected` is the name of the dataset that `source` must be, if that is known.
    """
    if url is not None and not download:
        raise ValueError("--url says where to download from, so it needs --download.")
    name = next((known for known in NAMES if known.lower() == source.lower()), None)
    if name is None:
        path = user_path(source)
        if not path.exists():
            raise FileNotFoundError(f"{source} is neither a path nor one of {list(NAMES)}.")
        if download:
            raise ValueError(f"--download needs one of {list(NAMES)}, but {source} is a path.")
    else:
        path = _locate(describe(name), destination, options, download)

    with build_store(destination, options, overwrite) as builder, contextlib.ExitStack() as stack:
        report = builder.workspace.report
        if name is not None and not path.exists():
            builder.expect(_PUBLISHED_SIZES[name][0], has_features=True)
            _require_disk(describe(name), None, builder)
            download_archive(url or describe(name).url, path, report)
            report.note(f"The archive is kept as {path}. The store does not need it.")
        try:
            root = _dataset_root(path, stack)
            dataset = _recognise(root)
            if (expected or name) not in (None, dataset.name):
                raise ValueError(f"{path} holds {dataset.name}, not {expected or name}.")
        except ValueError as error:
            if not download:
                raise
            raise ValueError(
                f"{error} Delete {path}, or it will not be downloaded again."
            ) from None
        report.note(f"Converting {dataset.name} from {path}")
        if dataset.is_binary and isinstance(root, zipfile.Path):
            unpacked = sum(
                size_of(file) for file in (root / "raw").iterdir() if file.name.endswith(".npz")
            )
            _require_disk(dataset, unpacked, builder)
        builder.record(source=dataset.name)
        read_dataset(find_files(dataset, root, builder.workspace, stack), builder)


def command_for(name: str, destination: Path, options: ConvertOptions, *flags: str) -> str:
    """Returns the `salient convert` command for these arguments, to be quoted in a message."""
    return shlex.join(["salient", "convert", name, str(destination), *flags, *options.as_flags()])


def _locate(dataset: Dataset, destination: Path, options: ConvertOptions, download: bool) -> Path:
    """Returns the dataset's folder or archive, or the path to download its archive to."""
    roots = destination.absolute().parent, _OGB_ROOT.absolute()
    for root in roots:
        # A download that failed leaves an empty folder, or only raw/.
        if any(path.is_file() for path in (root / dataset.folder / "split").rglob("*")):
            return root / dataset.folder
        if (root / dataset.archive).is_file():
            return root / dataset.archive
    if not download:
        raise FileNotFoundError(
            f"{dataset.name} is missing: there is no {dataset.folder} or {dataset.archive} in "
            f"{' or '.join(map(str, dict.fromkeys(roots)))}. To download and convert it, run:\n"
            f"  {command_for(dataset.name, destination, options, '--download')}"
        )
    return roots[0] / dataset.archive


def _require_disk(dataset: Dataset, unpacked: int | None, builder: Builder) -> None:
    """Checks the free disk before hours are spent on downloading or unpacking.

    `unpacked` is the size of the archive's `.npz` files, or None before it is downloaded.
    """
    nodes, values, edges = _PUBLISHED_SIZES[dataset.name]
    stored = edges * (2 if dataset.adds_reverses and not builder.options.undirected else 1)
    size = sum(builder.disk_needed(nodes, values, [EdgeShape(None, stored, nodes, nodes)]))
    purpose = f"Converting {dataset.name}"
    if dataset.is_binary:
        purpose += ", with its unpacked archive,"
        if unpacked is None:
            size += 2 * _PAPERS_ARCHIVE_BYTES
        else:  # An archive with a fraction of the dataset needs that fraction of the disk.
            size = unpacked + size * min(unpacked, _PAPERS_ARCHIVE_BYTES) // _PAPERS_ARCHIVE_BYTES
    builder.workspace.report.note(f"{purpose} needs about {size_text(size)} of disk.")
    require_disk(builder.workspace.scratch, size, purpose)


def _dataset_root(path: Path, stack: contextlib.ExitStack) -> Location:
    """Returns the folder that holds `raw/`, on disk or inside the zip archive at `path`.

    An archive's members are read in place, so their names cannot make it write anywhere.
    """
    top: Location = path
    if not path.is_dir():
        with path.open("rb") as file:
            if file.read(2) != b"PK":
                raise ValueError(
                    f"{path} is not a zip archive or an ogb folder. For a file of edges, run:\n"
                    f"  salient convert --edges {shlex.quote(str(path))} DEST"
                )
        with naming_damage(path):
            top = zipfile.Path(stack.enter_context(zipfile.ZipFile(path)))
    if (top / "raw").is_dir():
        return top
    roots = [folder for folder in top.iterdir() if folder.is_dir() and (folder / "raw").is_dir()]
    if len(roots) != 1:
        found = f"it holds {sorted(folder.name for folder in roots)}" if roots else "it has no raw/"
        raise ValueError(f"{path} must be one OGB dataset's folder or archive, but {found}.")
    return roots[0]


def _recognise(root: Location) -> Dataset:
    """Identifies the dataset in `root` by its files, since its folder may have been renamed."""
    is_binary = any(file.name.endswith(".npz") for file in (root / "raw").iterdir())
    is_hetero = (root / "raw" / "triplet-type-list.csv.gz").exists()
    fitting = [
        dataset
        for dataset in map(describe, NAMES)
        if (dataset.is_binary, dataset.is_hetero) == (is_binary, is_hetero)
        and (split := root / "split" / dataset.split).is_dir()
        and dataset.is_for_links == any(file.name.endswith(".pt") for file in split.iterdir())
    ]

    def missing(dataset: Dataset) -> int:
        names = dataset.node_files + dataset.edge_files
        return sum(not (root / "raw" / f"{name}.csv.gz").exists() for name in names)

    if dataset := min(fitting, key=missing, default=None):
        releases = [file.name for file in root.iterdir() if file.name.startswith("RELEASE_v")]
        if releases and dataset.release not in releases:
            raise ValueError(
                f"{root} has {releases[0]}, but the current {dataset.name} has "
                f"{dataset.release}. Download it again."
            )
        return dataset
    raise ValueError(f"{root} does not have the raw/ and split/ folders of any of {list(NAMES)}.")
