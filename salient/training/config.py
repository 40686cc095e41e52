"""What a training run is. The defaults are the demo."""

from dataclasses import dataclass, field
from typing import Any, Literal

from salient._checks import integer
from salient.catalogue.named import DataConfig
from salient.sampling.options import SamplingOptions

VERSION = 1

TaskName = Literal["single_label", "multi_label", "regression"]
MetricName = Literal["accuracy", "roc_auc", "pr_auc", "micro_f1", "macro_f1", "mae", "rmse"]


@dataclass(frozen=True)
class ModelConfig:
    name: str = "GraphSAGE"
    """A class in `salient.nn`, or the user's as `module:Class` or `file.py:Class`."""
    hidden_channels: int = 128
    dropout: float = 0.2
    args: dict[str, Any] | None = None
    """Further keyword arguments of the class."""

    def __post_init__(self) -> None:
        integer("model.hidden_channels", self.hidden_channels, least=1)
        if not 0 <= self.dropout < 1:
            raise ValueError(f"model.dropout must lie in [0, 1), but is {self.dropout}.")


@dataclass(frozen=True)
class LoaderConfig:
    fanout: list[int] = field(default_factory=lambda: [15, 10])
    """One entry per layer of the model."""
    eval_fanout: list[int] | None = None
    """By default, `fanout`."""
    batch_size: int = 512
    sampling: Literal["neighbor", "labor"] = "neighbor"
    shuffle_block: int | None = None
    """This and `sampling` apply to training, and not to evaluation."""
    num_workers: int | None = None
    prefetch_factor: int | None = None
    feature_cache: float | str | None = None
    sample_on: Literal["host", "device", "auto"] = "host"
    gather_on: Literal["host", "device"] | None = None
    time_attr: str | None = None
    """Empty, it says that a graph's times do not matter."""
    strict_time: bool = False
    time_window: int | None = None
    temporal_strategy: Literal["uniform", "last"] = "uniform"
    weight_attr: str | None = None

    @property
    def eligibility(self) -> dict[str, Any]:
        """The loaders' arguments that say which neighbours are drawn, in training and after it."""
        keys = "strict_time", "time_window", "temporal_strategy", "weight_attr"
        return {"time_attr": self.time_attr or None} | {key: getattr(self, key) for key in keys}

    @property
    def eval_sample_on(self) -> str:
        """Evaluation has a fanout of its own, which the device need not cover."""
        return "host" if self.sample_on == "host" else "auto"

    def __post_init__(self) -> None:
        integer("loader.batch_size", self.batch_size, least=1)
        for key, least in (("shuffle_block", 1), ("num_workers", 0), ("prefetch_factor", 1)):
            if getattr(self, key) is not None:
                integer(f"loader.{key}", getattr(self, key), least=least)
        if self.num_workers == 0 and self.prefetch_factor is not None:
            raise ValueError("loader.prefetch_factor needs workers, but loader.num_workers is 0.")
        SamplingOptions(self.fanout, **self.eligibility)
        if not self.fanout:
            raise ValueError("loader.fanout must have an entry per layer, but is empty.")
        if self.eval_fanout is not None and len(self.eval_fanout) != len(self.fanout):
            raise ValueError(
                f"loader.eval_fanout must be as long as loader.fanout ({self.fanout}), but is "
                f"{self.eval_fanout}."
            )


@dataclass(frozen=True)
class TrainConfig:
    epochs: int = 5
    learning_rate: float = 0.003
    weight_decay: float = 0.0
    task: TaskName | None = None
    """By default, what the labels look like."""
    metric: MetricName | None = None
    """By default, the dataset's own or else the task's."""
    precision: Literal["float32", "bfloat16", "float16"] = "float32"
    compile: bool = False
    checkpoint_steps: int = 1000
    capture: bool = False
    patience: int | None = None
    """Epochs without a better validation score, after which training ends."""
    schedule: Literal["constant", "plateau", "cosine"] = "constant"
    warmup_steps: int = 0
    plateau_factor: float = 0.8
    plateau_steps: int = 125
    clip_norm: float | None = None
    class_weights: Literal["balanced"] | list[float] | None = None
    warm_start: str | None = None
    """The run whose best weights this one starts from."""
    tensorboard: bool = False

    def __post_init__(self) -> None:
        for key, least in (("patience", 1), ("warmup_steps", 0), ("plateau_steps", 0)):
            if getattr(self, key) is not None:
                integer(f"train.{key}", getattr(self, key), least=least)
        for key in () if self.schedule == "plateau" else ("plateau_factor", "plateau_steps"):
            if getattr(self, key) != getattr(TrainConfig, key):
                raise ValueError(f"train.{key} needs train.schedule=plateau.")
        if not 0 < self.plateau_factor < 1:
            raise ValueError(f"train.plateau_factor must lie in (0, 1), not {self.plateau_factor}.")
        if self.clip_norm is not None and self.clip_norm <= 0:
            raise ValueError(f"train.clip_norm must be above 0, but is {self.clip_norm}.")
        integer("train.epochs", self.epochs, least=1)
        integer("train.checkpoint_steps", self.checkpoint_steps, least=1)
        if self.learning_rate <= 0:
            raise ValueError(f"train.learning_rate must be above 0, but is {self.learning_rate}.")
        if self.weight_decay < 0:
            raise ValueError(f"train.weight_decay must be at least 0, but is {self.weight_decay}.")


@dataclass(frozen=True)
class Config:
    version: int = VERSION
    seed: int = 0
    device: str = "auto"
    data: DataConfig = field(default_factory=DataConfig)
    model: ModelConfig = field(default_factory=ModelConfig)
    loader: LoaderConfig = field(default_factory=LoaderConfig)
    train: TrainConfig = field(default_factory=TrainConfig)

    def __post_init__(self) -> None:
        integer("seed", self.seed, least=0)
        if self.train.capture and self.train.compile:
            raise ValueError("train.capture cannot be combined with train.compile.")
        if self.train.capture and self.loader.gather_on == "host":
            raise ValueError("train.capture gathers on the device, but loader.gather_on is host.")
