"""This module defines the settings of a training run.

The defaults run the demo, and `choosing.py` fits some of them to a store.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from operator import attrgetter
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BeforeValidator, ConfigDict, Field, StrictBool, with_config

from salient._checks import INT64_MAX
from salient.catalogue.named import DataConfig
from salient.sampling.options import SamplingOptions

VERSION = 1
NETWORK_KEYS = (
    *("model.name", "model.hidden_channels", "model.embed", "model.standardize", "model.item_knn"),
    *("model.edge_features", "loader.fanout", "train.add_reverses", "train.label_history"),
    "train.standardize",
)
"""The weights depend on these keys, so a warm start takes them over."""
CHOOSABLE = frozenset(NETWORK_KEYS) | {
    *("model.dropout", "loader.batch_size", "loader.time_attr", "loader.strict_time"),
    *("loader.temporal_strategy", "train.task", "train.edge_type", "train.metric", "train.loss"),
    *("train.epochs", "train.learning_rate", "train.schedule", "train.negatives", "train.history"),
}
"""These keys are chosen from the graph if the config does not set them."""
Options = TypeVar("Options")


def _bool_as_text(value: Any) -> Any:
    """Turns a bool into text, so that it is refused where a number is expected.

    YAML reads `yes` as true, which Python would count as 1.
    """
    return str(value).lower() if isinstance(value, bool) else value


_Integer = Annotated[int, Field(ge=-INT64_MAX, le=INT64_MAX), BeforeValidator(_bool_as_text)]
_Count = Annotated[int, Field(ge=0, le=INT64_MAX), BeforeValidator(_bool_as_text)]
_Size = Annotated[int, Field(ge=1, le=INT64_MAX), BeforeValidator(_bool_as_text)]
_Number = Annotated[float, BeforeValidator(_bool_as_text)]
_Positive = Annotated[float, Field(gt=0), BeforeValidator(_bool_as_text)]
_Weight = Annotated[float, Field(ge=0), BeforeValidator(_bool_as_text)]
_Section = BeforeValidator(lambda value: {} if value is None else value)

LabelKind = Literal["single_label", "multi_label", "regression"]


@dataclass(frozen=True)
class ModelConfig:
    """This is the `model` section of a config."""

    name: str = "GraphSAGE"
    """This names a class in `salient.nn`, or the user's as `module:Class` or `file.py:Class`."""
    hidden_channels: _Size = 128
    dropout: Annotated[_Weight, Field(lt=1)] = 0.2
    args: dict[str, Any] | None = None
    """These are further keyword arguments for the class."""
    embed: StrictBool | list[str] | None = None
    """These node types get learned embeddings. By default, those without features do."""
    embedding_channels: _Size | None = None
    decoder: Literal["dot", "distmult", "mlp"] | None = None
    standardize: bool = False
    """If true, the features are standardised by the statistics of the training rows."""
    edge_features: bool = False
    """If true, the model must read `edge_attr` and `edge_weight`. If false, it ignores them."""
    item_knn: bool = False
    """If true, a link's score includes that of item-kNN, with a weight that validation sets."""


@dataclass(frozen=True)
class LoaderConfig:
    """This is the `loader` section of a config."""

    fanout: list[_Integer] = field(default_factory=lambda: [15, 10])
    """This has one entry per layer of the model."""
    eval_fanout: list[_Integer] | None = None
    """Evaluation uses this fanout, which defaults to `fanout`."""
    batch_size: _Size = 512
    sampling: Literal["neighbor", "labor"] = "neighbor"
    shuffle_block: _Size | None = None
    """`shuffle_block` and `sampling` apply to training, and not to evaluation."""
    num_workers: _Count | None = None
    prefetch_factor: _Size | None = None
    feature_cache: Annotated[_Number | str | None, Field(union_mode="left_to_right")] = None
    sample_on: Literal["host", "device", "auto"] = "host"
    gather_on: Literal["host", "device"] | None = None
    time_attr: str | None = None
    """Commas separate several names. An empty string means that the graph's times are ignored."""
    strict_time: bool | None = None
    time_window: _Count | None = None
    temporal_strategy: Literal["uniform", "last"] = "uniform"
    weight_attr: str | None = None

    def neighbors(self, usual_time: str | None = None) -> SamplingOptions:
        """Returns the sampling options that training and evaluation have in common.

        `usual_time` applies if `time_attr` is None. Only training uses `sampling`, so it is left
        out.
        """
        time_attr: Any = usual_time if self.time_attr is None else self.time_attr or None
        if time_attr is not None and "," in time_attr:
            time_attr = tuple(name.strip() for name in time_attr.split(","))
        changes = {"num_neighbors": self.fanout, "time_attr": time_attr, "sampling": "neighbor"}
        return self.options(SamplingOptions, **changes)

    def options(self, kind: type[Options], **changes: Any) -> Options:
        """Returns an instance of `kind`, filled from the keys that are named like its fields."""
        names = {known.name for known in fields(kind)} & vars(self).keys()  # type: ignore[arg-type]
        return kind(**{name: getattr(self, name) for name in names} | changes)

    @property
    def scoring_fanout(self) -> list[int]:
        return self.eval_fanout or self.fanout

    @property
    def eval_sample_on(self) -> str:
        """Returns where evaluation samples, given that the device may not support its fanout."""
        return "host" if self.sample_on == "host" else "auto"

    def __post_init__(self) -> None:
        if self.num_workers == 0 and self.prefetch_factor is not None:
            raise ValueError("loader.prefetch_factor needs workers, but loader.num_workers is 0.")
        if not self.fanout:
            raise ValueError("loader.fanout must have an entry per layer, but is empty.")
        if self.eval_fanout is not None and len(self.eval_fanout) != len(self.fanout):
            raise ValueError(
                f"loader.eval_fanout must be as long as loader.fanout ({self.fanout}), but is "
                f"{self.eval_fanout}."
            )


@dataclass(frozen=True)
class TrainConfig:
    """This is the `train` section of a config."""

    epochs: _Size = 5
    learning_rate: _Positive = 0.003
    weight_decay: _Weight = 0.0
    task: Literal[LabelKind, "link", "edge_label"] | None = None
    """By default, the task is inferred from the labels."""
    metric: str | None = None
    """By default, the metric is the dataset's own, or else the task's."""
    precision: Literal["float32", "bfloat16", "float16"] = "float32"
    compile: bool = False
    checkpoint_steps: _Size = 1000
    capture: bool = False
    patience: _Size | None = None
    """Training ends after this many epochs without a better validation score."""
    schedule: Literal["constant", "plateau", "cosine"] = "constant"
    warmup_steps: _Count = 0
    plateau_factor: Annotated[_Positive, Field(lt=1)] = 0.8
    plateau_steps: _Count = 125
    clip_norm: _Positive | None = None
    class_weights: Literal["balanced"] | list[_Weight] | None = None
    warm_start: str | None = None
    """Training starts from the best weights of this run."""
    tensorboard: bool = False
    refit: bool = False
    """If true, a second model then trains on all the data, for the epochs that validation chose."""
    loss: Literal["mse", "mae"] = "mse"
    standardize: bool = False
    """`standardize` and `loss` apply to the labels of a regression."""
    add_reverses: bool = False
    history: bool = False
    """If true, held-out links carry messages too, once their time has passed."""
    label_history: bool = False
    """If true, TemporalSAGE reads earlier labels."""
    label_delay: _Count = 0
    """A node's label is known this long after its time, in the store's unit."""
    node_type: str | None = None
    edge_type: str | list[str] | None = None
    negatives: Literal["uniform", "degree", "in_batch"] = "uniform"
    num_negatives: _Size = 1
    eval_negatives: _Size | Literal["all"] | None = None

    def __post_init__(self) -> None:
        if self.schedule != "plateau":
            self._require_defaults("plateau_", needed="train.schedule=plateau")
        if self.negatives == "in_batch":
            self._require_defaults("num_negatives", needed="drawn negatives")

    def _require_defaults(self, prefix: str, needed: str) -> None:
        """Refuses any changed key that starts with `prefix`, since it would have no effect."""
        for key, value in vars(self).items():
            if key.startswith(prefix) and value != getattr(TrainConfig, key):
                raise ValueError(f"train.{key} needs {needed}.")


@with_config(ConfigDict(extra="forbid", allow_inf_nan=False))
@dataclass(frozen=True)
class Config:
    """This holds all the settings of a training run."""

    version: _Integer = VERSION
    seed: _Count = 0
    device: str = "auto"
    data: Annotated[DataConfig, _Section] = field(default_factory=DataConfig)
    model: Annotated[ModelConfig, _Section] = field(default_factory=ModelConfig)
    loader: Annotated[LoaderConfig, _Section] = field(default_factory=LoaderConfig)
    train: Annotated[TrainConfig, _Section] = field(default_factory=TrainConfig)
    unset: frozenset[str] = field(default=frozenset(), compare=False, repr=False)
    """These keys were not given, and are still to be chosen. A file cannot set `unset` itself."""

    def but(self, settings: Mapping[str, Any]) -> "Config":
        """Returns a copy in which the dotted keys of `settings` have the given values."""
        sections: dict[str, dict[str, Any]] = {}
        for key, value in settings.items():
            section, _, name = key.partition(".")
            sections.setdefault(section, {})[name] = value
        changed = {
            name: replace(getattr(self, name), **values) for name, values in sections.items()
        }
        return replace(self, **changed, unset=self.unset - settings.keys())

    def with_choices_of(self, other: "Config", keys: Any = CHOOSABLE) -> "Config":
        """Returns a copy in which those of `keys` that are unset have the values of `other`."""
        return self.but({key: attrgetter(key)(other) for key in self.unset.intersection(keys)})

    def settled(self) -> "Config":
        """Returns a copy in which the unset keys keep their defaults, so none is left to choose."""
        return replace(self, unset=frozenset())

    def __post_init__(self) -> None:
        if self.train.label_history and self.model.name != "TemporalSAGE" and not self.unset:
            raise ValueError("train.label_history needs model.name=TemporalSAGE.")
        if self.train.label_history and not self.loader.strict_time and not self.unset:
            raise ValueError(
                "train.label_history needs loader.strict_time, or a seed sees its own label."
            )
        if self.train.capture and self.train.compile:
            raise ValueError("train.capture cannot be combined with train.compile.")
        if self.train.capture and self.loader.gather_on == "host":
            raise ValueError("train.capture gathers on the device, but loader.gather_on is host.")
