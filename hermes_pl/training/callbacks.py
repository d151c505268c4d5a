"""When to save checkpoints, and what TensorBoard shows beside the scalars."""

import time
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.loggers import TensorBoardLogger
from pytorch_lightning.utilities.exceptions import SIGTERMException
from torch.nn.utils import parameters_to_vector

from hermes_pl.errors import InputError
from hermes_pl.proposal.checkpoint import read_checkpoint

SAVE_SECONDS = 120


class Checkpoints(Callback):
    """Writes best.ckpt at the best validation, and last.ckpt after each, every few minutes and on SIGTERM.

    The best has the lowest loss, or with recorded outbreaks the highest gain. There the network as it was before the
    first step competes too, and wins ties.

    `recipe` goes into last.ckpt, so that resuming can tell whether it is the same run.

    Lightning's `ModelCheckpoint` ties its best score to the folder's absolute path. It writes that path into every
    checkpoint, and resuming in a folder that has moved replaces best.ckpt by a worse one.
    """

    def __init__(self, folder: Path, recipe: dict[str, Any]) -> None:
        self.folder, self.recipe = folder, recipe
        self.lowest, self.saved_at = float("inf"), time.monotonic()

    def on_fit_start(self, trainer: Trainer, module: LightningModule) -> None:
        """If a resumed run's best.ckpt is lost, the weights at hand are the best that there are."""
        if trainer.ckpt_path and trainer.strategy.broadcast(not _is_readable(self.folder / "best.ckpt")):
            self.lowest = float("inf")
            trainer.save_checkpoint(self.folder / "best.ckpt", weights_only=True)

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, *_: Any) -> None:
        if not parameters_to_vector(module.parameters()).isfinite().all():  # the same on every rank
            raise InputError(
                f"Training diverged in step {trainer.global_step:,}: some weights are no longer finite. "
                "No checkpoint holds them. Train again with a lower learning_rate."
            )
        if trainer.global_step == trainer.max_steps:
            trainer.should_stop = True  # makes Lightning validate even in the middle of an epoch
        if trainer.strategy.broadcast(time.monotonic() - self.saved_at > SAVE_SECONDS):
            self._save_last(trainer)

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        scores = trainer.callback_metrics
        if trainer.sanity_checking and "val/gain" not in scores:
            return
        loss = -float(scores["val/gain"]) if "val/gain" in scores else float(scores["val/loss"])
        if self.lowest == float("inf"):
            self._save_last(trainer)  # so that no kill leaves best.ckpt alone
        if loss < self.lowest:
            self.lowest = loss
            trainer.save_checkpoint(self.folder / "best.ckpt", weights_only=True)
        self._save_last(trainer)

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        self._save_last(trainer)
        if self.lowest == float("inf"):  # the trainer's settings left no validation
            trainer.save_checkpoint(self.folder / "best.ckpt", weights_only=True)

    def on_exception(self, trainer: Trainer, module: LightningModule, exception: BaseException) -> None:
        if isinstance(exception, SIGTERMException):  # Lightning raises it between two steps
            self._save_last(trainer)

    def _save_last(self, trainer: Trainer) -> None:
        trainer.save_checkpoint(self.folder / "last.ckpt", weights_only=False)
        self.saved_at = time.monotonic()

    def state_dict(self) -> dict[str, Any]:
        return {"lowest": self.lowest, "recipe": self.recipe}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.lowest = state["lowest"]


def _is_readable(path: Path) -> bool:
    try:
        read_checkpoint(path)
    except InputError:
        return False
    return True


class Curves(Callback):
    """Logs the true epidemic curves of one validation history against those of the proposal's draws."""

    def on_validation_batch_end(  # type: ignore[override]
        self, trainer: Trainer, module: LightningModule, outputs: Any, batch: Any, batch_index: int
    ) -> None:
        if batch_index or not trainer.is_global_zero or not isinstance(trainer.logger, TensorBoardLogger):
            return
        example, draws = outputs["example"], outputs["draws"]
        end, figure = example.data.end, Figure(figsize=(6, 3.5), layout="constrained")
        axes = figure.subplots()
        # The proposal draws no end of the latent period, so E and I are plotted as one state.
        infected_label = "exposed or infectious" if example.history.is_latent else "infected"
        for history, name, style in ((draws, "proposed", {"alpha": 0.2}), (example.history.ends, "true", {"ls": "--"})):
            states = history.states(end)
            for code, (state, colour) in enumerate(((infected_label, "tab:red"), ("recovered", "tab:blue")), 1):
                lines = axes.plot(np.arange(end + 1), (states == code).sum(axis=1).T, color=colour, **style)
                lines[0].set_label(f"{state}, {name}")
        axes.set(xlabel="step", ylabel="nodes")
        axes.legend()
        trainer.logger.experiment.add_figure("val/epidemic_curves", figure, trainer.global_step)


class FirstValidation(Callback):
    """Logs the sanity check, which Lightning would not, so that every curve starts from the untrained network."""

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        if trainer.sanity_checking:
            for logger in trainer.loggers:
                logger.log_metrics({name: float(value) for name, value in trainer.callback_metrics.items()}, 0)


class StepTimer(Callback):
    """Records the time at which each training step ends."""

    def __init__(self) -> None:
        self.end_times: list[float] = []

    def on_train_batch_end(self, *_: Any) -> None:
        self.end_times.append(time.perf_counter())
