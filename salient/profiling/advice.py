"""This module proposes changes for each bottleneck, but only those that apply to the config."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass, replace

from salient._checks import byte_size
from salient.pipeline.options import DEFAULT_PREFETCH
from salient.profiling.diagnosis import Bottleneck
from salient.profiling.situation import Situation, setting_text, size_setting
from salient.profiling.summary import Summary
from salient.store.loading import read_remote_cache
from salient.store.manifest import DTYPES


@dataclass(frozen=True)
class Advice:
    """A piece of advice is a change and its reason. It is lossy if it may change the results."""

    change: str
    """This is what to pass to `--set`, or a command to run."""
    reason: str
    is_lossy: bool = False


def advise(bottleneck: Bottleneck, summary: Summary, situation: Situation) -> list[Advice]:
    """Returns the advice for a bottleneck. What cannot change the model's results comes first."""
    remedies = {
        Bottleneck.MODEL: (_capture, _faster_model),
        Bottleneck.COPY: (_device_cache, _narrower, _fewer_nodes),
        Bottleneck.DEVICE_SAMPLE: (_sample_on_host, _smaller_fanout),
        Bottleneck.NETWORK: (_remote_cache, _fewer_nodes),
        Bottleneck.THREADS: (_every_core, _offload),
        Bottleneck.STORAGE: (
            _host_cache,
            _more_reads,
            _reorder,
            _device_cache,
            _narrower,
            _fewer_nodes,
        ),
        Bottleneck.SAMPLE: (_offload, _smaller_fanout),
        Bottleneck.SLICE: (_offload, _device_cache, _reorder, _narrower, _fewer_nodes),
        Bottleneck.DECOMPRESS: (_uncompressed, _host_cache, _device_cache, _fewer_nodes),
        Bottleneck.SHORT_EPOCHS: (_no_threads,),
        Bottleneck.OVERHEAD: (_capture, _larger_batches),
        Bottleneck.STALLS: (_deeper_prefetch, _larger_batches),
    }
    advice: list[Advice] = []
    for remedy in remedies[bottleneck]:
        advice.extend(remedy(summary, situation))
    return sorted(advice, key=lambda proposal: proposal.is_lossy)


def _faster_model(summary: Summary, situation: Situation) -> Iterator[Advice]:
    config = situation.config
    if not (config.train.compile or config.train.capture):
        yield Advice("train.compile=true", "fuses the model's kernels, after a slow first step")
    if situation.has_gpu and config.train.precision == "float32":
        yield Advice("train.precision=bfloat16", "uses the GPU's faster arithmetic", True)
    if (half := config.model.hidden_channels // 2) > 0:
        yield Advice(f"model.hidden_channels={half}", "is a smaller model", True)
    yield from _fewer_nodes(summary, situation)


def _is_in_reach_of_a_gpu(situation: Situation) -> bool:
    """Returns whether there is a GPU, and it can gather the features by itself.

    Features that the host must read, decompress or fetch leave a GPU little to gain.
    """
    is_compressed = situation.store is not None and situation.store.encoding.compress
    return situation.has_gpu and not (situation.is_streamed or is_compressed or situation.has_parts)


def _capture(_: Summary, situation: Situation) -> Iterator[Advice]:
    config = situation.config
    is_settled = config.train.capture or config.train.compile or config.loader.gather_on == "host"
    if _is_in_reach_of_a_gpu(situation) and not (situation.coverage.capture or is_settled):
        yield Advice("train.capture=true", "replays each step as one CUDA graph, without Python")


def _offload(summary: Summary, situation: Situation) -> Iterator[Advice]:
    if not _is_in_reach_of_a_gpu(situation):
        return
    if situation.coverage.sampling is None and "device_sample" not in summary.stages:
        yield Advice("loader.sample_on=device", "gives the same batches, made by the GPU")
    elif summary.bytes_sliced > 0 and situation.config.loader.gather_on != "device":
        yield Advice("loader.gather_on=device", "lets the GPU fetch the rows by itself")


def _sample_on_host(_: Summary, situation: Situation) -> Iterator[Advice]:
    change = "loader.sample_on=host"
    if situation.config.train.capture:
        change += " train.capture=false"
    yield Advice(change, "gives the same batches, from the workers")


def _every_core(_: Summary, situation: Situation) -> Iterator[Advice]:
    yield Advice(f"loader.num_workers={situation.cores}", "makes batches on every core")


def _no_threads(_: Summary, __: Situation) -> Iterator[Advice]:
    yield Advice("loader.num_workers=0", "spares each epoch the start and the end of its threads")


def _more_reads(summary: Summary, situation: Situation) -> Iterator[Advice]:
    if summary.workers < 2 * situation.cores:
        count = 2 * situation.cores
        yield Advice(f"loader.num_workers={count}", "lets some threads work while others wait")


def _deeper_prefetch(summary: Summary, situation: Situation) -> Iterator[Advice]:
    loader = situation.config.loader
    depth = loader.prefetch_factor or DEFAULT_PREFETCH
    # With fewer batches ahead, the limit is memory or the length of the epoch.
    if loader.num_workers != 0 and summary.batches_ahead == depth * summary.workers:
        yield Advice(f"loader.prefetch_factor={2 * depth}", "rides out a slow batch")


def _larger_batches(_: Summary, situation: Situation) -> Iterator[Advice]:
    size = 4 * situation.config.loader.batch_size
    yield Advice(
        f"loader.batch_size={size}", "shares each step's fixed cost among more seeds", True
    )


def _device_cache(_: Summary, situation: Situation) -> Iterator[Advice]:
    size = situation.config.loader.feature_cache
    if situation.has_gpu and situation.feature_bytes > 0 and size not in ("auto", 1):
        yield Advice("loader.feature_cache=auto", "keeps the most-sampled rows on the GPU")
    elif not situation.has_gpu and size is not None:
        yield Advice("loader.feature_cache=null", "spares a CPU the second copy of each row")


def _host_cache(summary: Summary, situation: Situation) -> Iterator[Advice]:
    given = situation.config.data.host_cache
    if situation.store is None:
        return
    room = size_setting(situation.memory_bytes)
    if situation.features_fit and not situation.store.encoding.compress:
        if given is not None:
            yield Advice("data.host_cache=null", "maps the features, which fit in memory")
        elif summary.faults > 0:
            reason = "reads the features once and keeps them, which the page cache has not done"
            yield Advice(f"data.host_cache={room}", reason)
    elif given is None or byte_size("data.host_cache", given) < situation.memory_bytes / 1.5:
        yield Advice(f"data.host_cache={room}", "keeps the most-sampled rows in memory")


def _remote_cache(summary: Summary, situation: Situation) -> Iterator[Advice]:
    given = read_remote_cache("data.remote_cache", situation.config.data.remote_cache)
    larger = size_setting(2 * given) if isinstance(given, int) else f"{2 * given:g}"
    if summary.remote_rows > 0:
        reason = "keeps more of the rows that this rank asks others for"
        yield Advice(f"data.remote_cache={larger if given else 0.3}", reason)


def _reorder(_: Summary, situation: Situation) -> Iterator[Advice]:
    if situation.store is not None and not situation.store.encoding.reorder:
        yield _conversion(situation, "stores related rows together", reorder=True)


def _uncompressed(_: Summary, situation: Situation) -> Iterator[Advice]:
    if situation.store is not None and situation.store.encoding.compress:
        yield _conversion(situation, "stores the rows uncompressed", compress=None)


def _narrower(_: Summary, situation: Situation) -> Iterator[Advice]:
    if situation.store is not None:
        dtype = DTYPES[situation.store.encoding.dtype]
        if dtype.is_floating_point:
            name = "float16" if dtype.itemsize > 2 else "int8"
            advice = _conversion(situation, "shrinks every row", dtype=name)
            yield replace(advice, is_lossy=True)


def _fewer_nodes(summary: Summary, situation: Situation) -> Iterator[Advice]:
    config = situation.config
    samples_on_device = config.train.capture or config.loader.sample_on == "device"
    # Seeds with times share no nodes, so LABOR would save nothing.
    if config.loader.sampling != "labor" and not (samples_on_device or config.loader.time_attr):
        yield Advice("loader.sampling=labor", "gives batches with fewer nodes", True)
    yield from _smaller_fanout(summary, situation)


def _smaller_fanout(_: Summary, situation: Situation) -> Iterator[Advice]:
    *first, last = situation.config.loader.fanout
    if last not in (0, 1):
        fanout = ",".join(map(str, [*first, last // 2 if last > 0 else 10]))
        yield Advice(f"loader.fanout=[{fanout}]", "shrinks the last hop, the largest", True)


def _conversion(situation: Situation, reason: str, **changes: object) -> Advice:
    assert situation.store is not None
    old = situation.store.encoding
    new = replace(old, **changes)  # type: ignore[arg-type]
    words = ["salient", "convert", str(situation.store.path), "NEW", *new.options(old).as_flags()]
    keys = ["data.path=NEW"]
    if situation.config.data.name != "store":
        keys += [f"data.{key}={setting_text(value)}" for key, value in changes.items()]
    return Advice(" ".join(keys), f"{reason}, after: {shlex.join(words)}")
