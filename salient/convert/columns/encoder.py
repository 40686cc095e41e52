"""What a kind of feature column must provide. `features.py` lists the kinds."""

import abc
from typing import Any, ClassVar

from salient.convert.formats.table import Cells
from salient.convert.plan import FeatureColumn, FeaturePlan
from salient.convert.reporting import Reporter


class Encoder(abc.ABC):
    """It reads one column. The numbers that it gives are then filled and scaled with the rest."""

    kind: ClassVar[str]
    """The store records this name."""

    def __init__(self, column: FeatureColumn, plan: FeaturePlan, report: Reporter) -> None:
        self.column, self._plan, self._report = column, plan, report

    @classmethod
    def width_of(cls, filled: Cells) -> int | None:
        """Returns how many numbers each of these cells gives, or None if they are not its kind."""
        return None

    @abc.abstractmethod
    def read(self, cells: Cells) -> Any:
        """Returns `[rows, width]` numbers, with NaN for a gap."""
