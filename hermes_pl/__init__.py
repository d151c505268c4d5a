"""Reconstruct the history of an outbreak on a network from a few snapshots.

Names are imported when first used, so that the commands answer at once and inference never loads Lightning.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from hermes_pl.errors import InputError

if TYPE_CHECKING:
    from hermes_pl.api import reconstruct, reconstruct_many
    from hermes_pl.data import History
    from hermes_pl.mcmc.updates.move import Move
    from hermes_pl.model.assumptions import Assumption
    from hermes_pl.reconstruction import Reconstruction
    from hermes_pl.synthetic.cases import simulate
    from hermes_pl.synthetic.dataset import OutbreakDataset
    from hermes_pl.synthetic.evaluation import evaluate
    from hermes_pl.training.data import OutbreakDataModule
    from hermes_pl.training.fit import train
    from hermes_pl.training.module import ProposalModule

_HOMES = {
    "reconstruct": "api",
    "reconstruct_many": "api",
    "Reconstruction": "reconstruction",
    "Move": "mcmc.updates.move",
    "Assumption": "model.assumptions",
    "History": "data.evidence",
    "evaluate": "synthetic.evaluation",
    "simulate": "synthetic.cases",
    "OutbreakDataModule": "training.data",
    "OutbreakDataset": "synthetic.dataset",
    "train": "training.fit",
    "ProposalModule": "training.module",
}

__all__ = [
    "Assumption",
    "History",
    "InputError",
    "Move",
    "OutbreakDataModule",
    "OutbreakDataset",
    "ProposalModule",
    "Reconstruction",
    "evaluate",
    "reconstruct",
    "reconstruct_many",
    "simulate",
    "train",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
