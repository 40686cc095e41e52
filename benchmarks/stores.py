"""The stores that the benchmarks run on. Each is made once, and kept in the work folder."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

import salient
from benchmarks import graphs
from benchmarks.harness import Settings
from salient._arrays import Array
from salient.catalogue.synthetic import GraphRecipe, draw_appeal
from salient.convert.options import ConvertOptions
from salient.convert.recoding import recode
from salient.store.manifest import Edges, Manifest, Nodes, StoredSeeds
from salient.store.publishing import publish
from salient.store.writing import StoreWriter, provenance

_TARGETS_PER_BLOCK = 1 << 16
_TICKETS_PER_NODE = 4


def yardstick(settings: Settings) -> Path:
    path = settings.work / f"yardstick-{settings.scale:g}"
    if not path.exists():
        salient.save(graphs.yardstick(settings), path)
    return path


def encoded(plain: Path, options: ConvertOptions) -> Path:
    path = plain.with_name("".join([plain.name, *options.feature_flags()]))
    if not path.exists():  # With no options, it is `plain` itself.
        recode(plain, path, options)
    return path


def streamed(settings: Settings, factor: int) -> Path:
    """Edges like the yardstick's, for `factor` times its nodes. They are never all in memory."""
    path = settings.work / f"streamed-{settings.scale * factor:g}"
    if not path.exists():
        print(f"Generating {path}", flush=True)
        with publish(path, False, "") as staging:
            writer = StoreWriter(staging.store)
            writer.finish(_stream(graphs.yardstick_recipe(settings.scale * factor), writer))
    return path


def _stream(recipe: GraphRecipe, writer: StoreWriter) -> Manifest:
    random, count = np.random.default_rng(0), recipe.num_nodes
    appeal = draw_appeal(count, random)
    appeal /= appeal.mean()
    degrees = random.poisson(appeal * (2 * recipe.num_links / count))
    offsets = np.concatenate([[0], np.cumsum(degrees)])
    train = np.argsort(-degrees * random.lognormal(size=count))[: recipe.num_train]
    edges = Edges(
        None,
        int(offsets[-1]),
        writer.write("offsets", "int64", [offsets]),
        writer.write("sources", "int32", _sources(recipe, appeal, degrees, random)),
        None,
        {},
    )
    split = {"train": StoredSeeds(writer.write("train", "int64", [np.sort(train)]), {})}
    return Manifest(provenance(), [Nodes(None, count, {}, split, None)], [edges])


def _sources(
    recipe: GraphRecipe, appeal: Array, degrees: Array, random: np.random.Generator
) -> Iterator[Array]:
    """Each edge draws a ticket, from its target's community or from all. Appeal buys tickets."""
    members = random.permutation(recipe.num_nodes).astype(np.int32)
    held = random.poisson(_TICKETS_PER_NODE * appeal[members])
    tickets = np.repeat(members, held)
    sizes = np.add.reduceat(held, range(0, len(held), recipe.community_size))
    starts, community_of = np.cumsum(sizes) - sizes, np.argsort(members) // recipe.community_size
    for first in range(0, recipe.num_nodes, _TARGETS_PER_BLOCK):
        block = slice(first, first + _TARGETS_PER_BLOCK)
        start, size = (each[community_of[block]].repeat(degrees[block]) for each in (starts, sizes))
        outward = random.random(len(start), np.float32) < recipe.mixing
        start[outward], size[outward] = 0, len(tickets)
        yield tickets[start + (random.random(len(start)) * size).astype(np.int64)]
