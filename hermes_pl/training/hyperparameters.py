"""TensorBoard's HParams page."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import yaml
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.loggers import TensorBoardLogger
from torch.utils.tensorboard import FileWriter
from torch.utils.tensorboard.summary import hparams

from hermes_pl.system.atomic import write_atomically

EVENTS = "events.out.tfevents.0000000000.hparams"
"""TensorBoard keeps the first settings that it reads of a run. So they have a file of their own that sorts first."""


class Hyperparameters(Callback):
    def __init__(self, settings: dict[str, Any], scores: list[str]) -> None:
        self.settings, self.scores = settings, scores

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        if not (trainer.is_global_zero and isinstance(trainer.logger, TensorBoardLogger)):
            return
        settings, folder = self.settings | {"steps": trainer.max_steps}, Path(trainer.logger.log_dir)
        shown = {name: value if isinstance(value, int | float) else str(value) for name, value in settings.items()}
        with TemporaryDirectory() as place:
            writer = FileWriter(place)
            for summary in hparams(shown, dict.fromkeys(self.scores, 0.0)):
                writer.add_summary(summary)
            writer.close()
            with write_atomically(folder / EVENTS) as draft:
                shutil.copyfile(next(Path(place).iterdir()), draft)
        with write_atomically(folder / TensorBoardLogger.NAME_HPARAMS_FILE) as draft:
            draft.write_text(yaml.safe_dump(shown), encoding="utf-8")
