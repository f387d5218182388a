"""How long to train."""

import math
from dataclasses import dataclass

from mdc_lightning.errors import check

_USUAL_ROWS = 10_000


@dataclass(frozen=True)
class Schedule:
    """The number of epochs, where ``trainer.max_epochs`` does not give it.

    Args:
        epochs: Passes over the training rows.
        adapt: Take ``epochs`` to be for 10,000 rows, and let the steps grow as the square root of the rows.
        min_steps: Add epochs until there are this many steps.
    """

    epochs: int = 20
    adapt: bool = False
    min_steps: int = 0

    def epochs_for(self, rows: int, batch_size: int) -> int:
        """``batch_size`` is over all processes."""
        check(self.epochs > 0, f"schedule.epochs is {self.epochs}; it must be at least 1.")
        epochs = max(2, round(self.epochs * math.sqrt(_USUAL_ROWS / rows))) if self.adapt else self.epochs
        return max(epochs, math.ceil(self.min_steps / math.ceil(rows / batch_size)))
