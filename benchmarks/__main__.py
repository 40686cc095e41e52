"""Runs the named suites, or the loader suite."""

import argparse
import importlib
import os
from pathlib import Path

from benchmarks.harness import Settings, describe_machine

SUITES = {
    "loader": "the plain path against PyG + pyg-lib",
    "modes": "weighted, disjoint, temporal, link and heterogeneous sampling against the same",
    "samplers": "the older sampler, GraphSAINT, Cluster-GCN, ShaDow and HGT against PyG's",
    "unedited": "the scores of plain PyG scripts, with salient run and without",
    "accuracy": "one model trained through this loader and through PyG's",
    "overhead": "GIL time per batch, and how cost follows the graph's size",
    "cache": "the feature cache's hit rate against the best fixed choice",
    "anatomy": "where a batch's time goes, and sampling on a graph ten times the size",
    "labor": "LABOR against GraphBolt's; `make bench-labor` runs it",
    "encodings": "float16, int8, reordering, LABOR and block shuffling against plain float32",
    "lossy": "what the lossy and the less random of those do to the score",
    "codecs": "each codec's size and speed, on dense and on sparse features",
    "disk": "features on disk against PyG over a memmap, under one memory limit",
    "gpu_counts": "launches, waits and bytes on an imitation card; `make bench-counts` runs it",
    "training": "a whole training step against PyG + pyg-lib",
    "accelerate": "a step of users' own models, with salient.accelerate and without",
    "script": "examples/ogbn_products.py from start to end, against itself on plain PyG",
    "several_types": "a step on ogbn-mag's shape against PyG's to_hetero, and learned embeddings",
    "links": "the configs for links beside the same models in plain PyG",
    "defaults": "scores with no settings on F1 and LastFM, beside LightGBM and item-kNN",
    "temporal": "a step of TemporalSAGE against the same model in plain PyG",
    "serving": "the time in which a trained run answers for one id",
    "inference": "exact inference against PyG's layer-wise loop",
    "scaling": "two ranks against one, in time and in memory",
    "parts": "features in parts: the partition beside METIS, the remote cache, and an epoch",
    "scores": "each model on Cora and tolokers, and against the inference fanout",
    "profiler": "the bottleneck named in planted cases, and tuning against an exhaustive grid",
    "convert": "converting a products-sized CSV dataset, against ogb's reader and PyG's indexing",
    "convert_tables": "five Parquet tables with string ids under a cap, against pandas and PyG",
    "convert_scale": "converting a tenth of papers100M under a memory cap, and training on it",
}


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        epilog="\n".join(f"  {name:10} {about}" for name, about in SUITES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("suites", nargs="*", metavar="SUITE", default=["loader"])
    parser.add_argument("--scale", type=float, default=1.0, help="of the yardstick graph")
    parser.add_argument("--batches", type=int, default=48, help="in each timed pass")
    parser.add_argument("--rounds", type=int, default=3, help="timed passes; the median counts")
    parser.add_argument("--work", type=Path, default=Path("build/benchmarks"), help="for graphs")
    parser.add_argument(
        "--data", type=Path, default=os.environ.get("SALIENT_TEST_DATA"), help="holds cora/"
    )
    arguments = vars(parser.parse_args())
    suites = arguments.pop("suites")
    if unknown := [name for name in suites if name not in SUITES]:
        parser.error(f"there is no suite {unknown[0]!r}; choose from {list(SUITES)}")
    print(describe_machine())
    for name in suites:
        importlib.import_module(f"benchmarks.{name}").run(Settings(**arguments))


if __name__ == "__main__":
    main()
