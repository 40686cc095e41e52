"""This module lists facts about OGB's datasets, which tests compare with the `ogb` package's."""

from dataclasses import dataclass

_HOME = "http://snap.stanford.edu/ogb/data"


@dataclass(frozen=True)
class Dataset:
    """This describes how one OGB dataset is published and evaluated."""

    name: str
    archive: str
    split: str = "time"
    metric: str = "acc"
    release: str = "RELEASE_v1.txt"
    adds_reverses: bool = False
    is_binary: bool = False
    is_hetero: bool = False
    node_files: tuple[str, ...] = ()
    """These name the nodes' attributes other than features and labels."""
    edge_files: tuple[str, ...] = ()

    @property
    def is_for_links(self) -> bool:
        return self.name.startswith("ogbl-")

    @property
    def url(self) -> str:
        return f"{_HOME}/{'link' if self.is_for_links else 'node'}proppred/{self.archive}"

    @property
    def folder(self) -> str:
        """Returns the name of the folder that `ogb` unpacks the dataset into."""
        return self.name.replace("-", "_")


_YEAR = ("node_year",)
_DATASETS = {
    dataset.name: dataset
    for dataset in (
        Dataset("ogbn-arxiv", "arxiv.zip", node_files=_YEAR),
        Dataset("ogbn-products", "products.zip", "sales_ranking", adds_reverses=True),
        Dataset("ogbn-papers100M", "papers100M-bin.zip", is_binary=True, node_files=_YEAR),
        Dataset(
            "ogbn-mag",
            "mag.zip",
            release="RELEASE_v2.txt",
            is_hetero=True,
            node_files=_YEAR,
            edge_files=("edge_reltype",),
        ),
        Dataset(
            "ogbl-collab",
            "collab.zip",
            metric="hits@50",
            adds_reverses=True,
            edge_files=("edge_weight", "edge_year"),
        ),
        Dataset("ogbl-ppa", "ppassoc.zip", "throughput", "hits@100", adds_reverses=True),
        Dataset("ogbl-citation2", "citation-v2.zip", metric="mrr", node_files=_YEAR),
    )
}
NAMES = tuple(_DATASETS)
LINK_NAMES = tuple(name for name in NAMES if _DATASETS[name].is_for_links)


def describe(name: str) -> Dataset:
    return _DATASETS[name]
