"""Measurements and machines that are made up, so that no test depends on real ones."""

from pathlib import Path

from salient.profiling.situation import Encoding, Situation, Store
from salient.profiling.summary import Summary
from salient.training.config_file import load_config

GB = 10**9
STAGES = "sample", "slice", "read", "decompress", "transform", "copy", "model"


def summary(period, workers, **values):
    stages = {name: values.pop(name, 0) for name in STAGES}
    stages |= {name: values.pop(name) for name in {"device_sample"} & {*values}}
    return Summary(period, stages, workers, batches_ahead=2 * workers, **values)


def situation(*changes, features=GB, device=None, **encoding):
    """Of a store, on 8 cores with 16 GB for features."""
    config = load_config(None, ["data={name: store, path: /data/s}", *changes])
    encoding = Encoding(**{"dtype": "float32"} | encoding)
    store = Store(Path("/data/s"), encoding, 2 * features, features, features)
    return Situation(config, store, features, 8, 16 * GB, device)
