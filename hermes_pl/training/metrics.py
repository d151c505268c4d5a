"""The paper's scores as torchmetrics metrics, and the default method's errors."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.special import stdtrit
from torch import Tensor
from torchmetrics import Metric

from hermes_pl.data import History
from hermes_pl.synthetic.scores import confusion, macro_f1, squared_errors
from hermes_pl.training.contrast import MarginalErrors

CONFIDENCE = 0.99  # that a gain is real. It is high because every validation is one more chance to be fooled
FEWEST_HELD_OUT = 3


class HistoryF1(Metric):
    """Macro-F1 of the states at every time. `known_susceptible_count` nodes are rightly known to stay susceptible."""

    higher_is_better = True
    counts: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.add_state("counts", torch.zeros(3, 3, dtype=torch.long), dist_reduce_fx="sum")

    def update(self, truth: History, estimate: History, end: int, known_susceptible_count: int = 0) -> None:
        self.counts += torch.from_numpy(confusion(truth, estimate, end)).to(self.device)
        self.counts[0, 0] += known_susceptible_count * (end + 1)

    def compute(self) -> Tensor:
        return torch.tensor(macro_f1(self.counts.cpu().numpy()), dtype=torch.float32, device=self.device)


class HittingTimeNRMSE(Metric):
    """Eq. 34."""

    higher_is_better = False
    squares: Tensor
    terms: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.add_state("squares", torch.tensor(0.0), dist_reduce_fx="sum")
        self.add_state("terms", torch.tensor(0), dist_reduce_fx="sum")

    def update(
        self, truth: History, estimate: History, end: int, recovers: bool, known_susceptible_count: int = 0
    ) -> None:
        errors = squared_errors(truth, estimate, end, recovers)
        self.squares += float(errors.sum())
        self.terms += errors.size + known_susceptible_count * len(errors)

    def compute(self) -> Tensor:
        return (self.squares / self.terms).sqrt()


def default_error(errors: Sequence[MarginalErrors]) -> float:
    """The root mean square error of the hidden times, as a share of the span."""
    return float(np.sqrt(sum(each.squares for each in errors) / max(sum(each.dated for each in errors), 1)))


def sure_gain(corrected: Sequence[MarginalErrors], uncorrected: Sequence[MarginalErrors]) -> float:
    """The lower confidence bound of the fall in log loss an event, by a paired t test over outbreaks; at least 0."""
    pairs = zip(corrected, uncorrected, strict=True)
    gains = np.array([(before.log_loss - after.log_loss) / before.events for after, before in pairs if before.events])
    if len(gains) < FEWEST_HELD_OUT:
        return 0.0
    return max(float(gains.mean() - stdtrit(len(gains) - 1, CONFIDENCE) * gains.std(ddof=1) / np.sqrt(len(gains))), 0.0)
