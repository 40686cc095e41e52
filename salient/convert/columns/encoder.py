"""This module defines the interface of feature encoders, which `features.ENCODERS` lists."""

import abc
from typing import Any, ClassVar

from salient.convert.formats.table import Cells
from salient.convert.plan import FeatureColumn, FeaturePlan
from salient.convert.reporting import Reporter


class Encoder(abc.ABC):
    """An encoder reads one column as numbers, which are filled and scaled afterwards."""

    kind: ClassVar[str]
    """The store records this name for each column that the encoder reads."""

    def __init__(self, column: FeatureColumn, plan: FeaturePlan, report: Reporter) -> None:
        self.column, self._plan, self._report = column, plan, report

    @classmethod
    def width_of(cls, filled: Cells) -> int | None:
        """Returns how many numbers each cell gives, or None if this encoder does not apply."""
        return None

    @abc.abstractmethod
    def read(self, cells: Cells) -> Any:
        """Returns `[rows, width]` numbers, with NaN for a missing value."""
