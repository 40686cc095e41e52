"""What a training run is. The defaults are the demo."""

from dataclasses import dataclass, field, fields
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BeforeValidator, ConfigDict, Field, StrictBool, with_config

from salient._checks import INT64_MAX
from salient.catalogue.named import DataConfig
from salient.sampling.options import SamplingOptions

VERSION = 1
Options = TypeVar("Options")


def _unless_flag(value: Any) -> Any:
    """YAML reads `yes` as true, which Python would count as 1."""
    return str(value).lower() if isinstance(value, bool) else value


_Integer = Annotated[int, Field(ge=-INT64_MAX, le=INT64_MAX), BeforeValidator(_unless_flag)]
_Count = Annotated[int, Field(ge=0, le=INT64_MAX), BeforeValidator(_unless_flag)]
_Size = Annotated[int, Field(ge=1, le=INT64_MAX), BeforeValidator(_unless_flag)]
_Number = Annotated[float, BeforeValidator(_unless_flag)]
_Positive = Annotated[float, Field(gt=0), BeforeValidator(_unless_flag)]
_Weight = Annotated[float, Field(ge=0), BeforeValidator(_unless_flag)]
_Section = BeforeValidator(lambda value: {} if value is None else value)

LabelKind = Literal["single_label", "multi_label", "regression"]


@dataclass(frozen=True)
class ModelConfig:
    name: str = "GraphSAGE"
    """A class in `salient.nn`, or the user's as `module:Class` or `file.py:Class`."""
    hidden_channels: _Size = 128
    dropout: Annotated[_Weight, Field(lt=1)] = 0.2
    args: dict[str, Any] | None = None
    """Further keyword arguments of the class."""
    embed: StrictBool | list[str] | None = None
    """The node types that get learned embeddings. By default, those without features."""
    embedding_channels: _Size | None = None
    decoder: Literal["dot", "distmult", "mlp"] | None = None


@dataclass(frozen=True)
class LoaderConfig:
    fanout: list[_Integer] = field(default_factory=lambda: [15, 10])
    """One entry per layer of the model."""
    eval_fanout: list[_Integer] | None = None
    """By default, `fanout`."""
    batch_size: _Size = 512
    sampling: Literal["neighbor", "labor"] = "neighbor"
    shuffle_block: _Size | None = None
    """This and `sampling` apply to training, and not to evaluation."""
    num_workers: _Count | None = None
    prefetch_factor: _Size | None = None
    feature_cache: Annotated[_Number | str | None, Field(union_mode="left_to_right")] = None
    sample_on: Literal["host", "device", "auto"] = "host"
    gather_on: Literal["host", "device"] | None = None
    time_attr: str | None = None
    """Empty, it says that a graph's times do not matter."""
    strict_time: bool | None = None
    time_window: _Count | None = None
    temporal_strategy: Literal["uniform", "last"] = "uniform"
    weight_attr: str | None = None

    def neighbors(self, usual_time: str | None = None) -> SamplingOptions:
        """Which neighbours are drawn, in training and after it. Only training uses `sampling`."""
        time_attr = usual_time if self.time_attr is None else self.time_attr or None
        changes = {"num_neighbors": self.fanout, "time_attr": time_attr, "sampling": "neighbor"}
        return self.options(SamplingOptions, **changes)

    def options(self, kind: type[Options], **changes: Any) -> Options:
        """Fills a class of options from the keys that are named like its fields."""
        names = {known.name for known in fields(kind)} & vars(self).keys()  # type: ignore[arg-type]
        return kind(**{name: getattr(self, name) for name in names} | changes)

    @property
    def scoring_fanout(self) -> list[int]:
        return self.eval_fanout or self.fanout

    @property
    def eval_sample_on(self) -> str:
        """Evaluation has a fanout of its own, which the device need not cover."""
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
    epochs: _Size = 5
    learning_rate: _Positive = 0.003
    weight_decay: _Weight = 0.0
    task: Literal[LabelKind, "link", "edge_label"] | None = None
    """By default, what the labels look like."""
    metric: str | None = None
    """By default, the dataset's own or else the task's."""
    precision: Literal["float32", "bfloat16", "float16"] = "float32"
    compile: bool = False
    checkpoint_steps: _Size = 1000
    capture: bool = False
    patience: _Size | None = None
    """Epochs without a better validation score, after which training ends."""
    schedule: Literal["constant", "plateau", "cosine"] = "constant"
    warmup_steps: _Count = 0
    plateau_factor: Annotated[_Positive, Field(lt=1)] = 0.8
    plateau_steps: _Count = 125
    clip_norm: _Positive | None = None
    class_weights: Literal["balanced"] | list[_Weight] | None = None
    warm_start: str | None = None
    """The run whose best weights this one starts from."""
    tensorboard: bool = False
    edge_type: str | list[str] | None = None
    negatives: Literal["uniform", "degree", "in_batch"] = "uniform"
    num_negatives: _Size = 1
    eval_negatives: _Size | Literal["all"] | None = None

    def __post_init__(self) -> None:
        self._leave_unless(self.schedule == "plateau", "train.schedule=plateau", "plateau_")
        self._leave_unless(self.negatives != "in_batch", "drawn negatives", "num_negatives")

    def _leave_unless(self, is_used: bool, needed: str, prefix: str) -> None:
        for key, value in () if is_used else vars(self).items():
            if key.startswith(prefix) and value != getattr(TrainConfig, key):
                raise ValueError(f"train.{key} needs {needed}.")


@with_config(ConfigDict(extra="forbid", allow_inf_nan=False))
@dataclass(frozen=True)
class Config:
    version: _Integer = VERSION
    seed: _Count = 0
    device: str = "auto"
    data: Annotated[DataConfig, _Section] = field(default_factory=DataConfig)
    model: Annotated[ModelConfig, _Section] = field(default_factory=ModelConfig)
    loader: Annotated[LoaderConfig, _Section] = field(default_factory=LoaderConfig)
    train: Annotated[TrainConfig, _Section] = field(default_factory=TrainConfig)

    def __post_init__(self) -> None:
        if self.train.capture and self.train.compile:
            raise ValueError("train.capture cannot be combined with train.compile.")
        if self.train.capture and self.loader.gather_on == "host":
            raise ValueError("train.capture gathers on the device, but loader.gather_on is host.")
