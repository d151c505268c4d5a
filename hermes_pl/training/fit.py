"""One training run, from input to best.ckpt."""

import inspect
import os
import signal
import sys
import warnings
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import EarlyStopping
from pytorch_lightning.loggers import TensorBoardLogger
from pytorch_lightning.utilities.exceptions import MisconfigurationException, SIGTERMException
from torch.multiprocessing import ProcessExitedException

from hermes_pl.errors import InputError, Stopped
from hermes_pl.options import TrainingOptions, split_keywords
from hermes_pl.proposal.checkpoint import METADATA_KEY, build_network, read_checkpoint
from hermes_pl.system.atomic import add_path_to_os_error, require_writable
from hermes_pl.training.callbacks import Checkpoints, Curves, FirstValidation
from hermes_pl.training.checkpoint_io import SafeCheckpointIO
from hermes_pl.training.data import VALIDATION, OutbreakDataModule
from hermes_pl.training.hyperparameters import Hyperparameters
from hermes_pl.training.module import ProposalModule
from hermes_pl.training.slurm import configure_slurm
from hermes_pl.training.termination import SIGTERM_STATUS, forward_sigterm

SIZES = ("width", "edge_width", "layers")
ATTRIBUTE_WIDTHS = ("node_attr_width", "edge_attr_width")
CURRENT_WEIGHTS_FORMAT = 4  # Earlier formats had other pretrained and initial weights, so their digests differ.


def train(
    graph: Any = None,
    observations: Any = None,
    *,
    out: str | os.PathLike[str],
    trainer: Trainer | dict[str, Any] | None = None,
    **keywords: Any,
) -> Path:
    """Trains on outbreaks like the observed ones, simulated or recorded, and returns the path of the best checkpoint.

    `out` receives best.ckpt, last.ckpt and TensorBoard's logs. `trainer` is a Lightning `Trainer`, or a dict of its
    settings. `keywords` are those of `InputOptions` and `TrainingOptions`.
    """
    reading, options = split_keywords(keywords, TrainingOptions)
    if options.pretrain != (graph is None and observations is None):
        raise InputError("Give either a graph and its observations, or pretrain=True to train on generated graphs.")
    folder = Path(out)
    _check_folder(folder, options.resume)
    shared = {name: getattr(options, name) for name in ("batch_size", "validation_size", "method", "seed")}
    streaming: dict[str, Any] = {
        "histories": options.histories,
        "simulator": options.simulator,
        "times": options.times,
        "batches_per_epoch": options.validate_every,
        "workers": options.workers,
    }
    data = OutbreakDataModule(graph, observations, **streaming, **shared, **vars(reading))
    module = _starting_module(options)
    recipe = {**shared, **module.hparams, "validate_every": options.validate_every}
    recipe |= {"batch_size": data.batch_size, "validation_size": data.sizes[VALIDATION]}
    recipe |= {"input": data.digest(), "checkpoint": module.network.digest()}
    files = {"graph": graph, "observations": observations, "histories": options.histories}
    named = {name: _name(value) for name, value in (files | {"node_features": reading.node_features}).items()}
    named |= {"checkpoint": _name(options.checkpoint or ("none" if options.network else "pretrained"))}
    named |= {"network": type(module.network.body).__name__, "patience": str(options.patience or "none")}
    scores = ["answer/val_f1", "answer/val_nrmse", "val/loss", "val/f1", "val/nrmse", "val/default_error"]
    scores += ["val/gain"] if data.records else []
    last = folder / "last.ckpt"
    resumed = options.resume and last.exists()
    callbacks = [FirstValidation(), Curves(), Hyperparameters(recipe | named, scores), Checkpoints(folder, recipe)]
    if options.patience:
        watched = "val/default_error" if data.records else "val/loss"
        callbacks.insert(0, _Patience(watched, patience=options.patience, check_on_train_epoch_end=False))
    if not isinstance(trainer, Trainer):
        trainer = _trainer(trainer, options, folder)
    elif "steps" in keywords:
        raise InputError("With your own Trainer, set its max_steps and leave out steps.")
    trainer.num_sanity_val_steps = float("inf")  # the validation before the first step
    trainer.callbacks = [*trainer.callbacks, *callbacks]  # type: ignore[attr-defined, has-type]
    trainer.strategy.checkpoint_io = SafeCheckpointIO()
    if resumed:
        _check_same_run(last, recipe, trainer.max_steps)
    with warnings.catch_warnings(), add_path_to_os_error(folder), forward_sigterm(trainer):
        # Lightning's advice on loaders assumes a stored data set.
        warnings.filterwarnings("ignore", ".*(does not have many workers|LeafSpec).*")
        try:
            trainer.fit(module, datamodule=data, ckpt_path=last if resumed else None, weights_only=True)
        except SystemExit as error:  # Lightning exits in silence: with status 0 on SIGTERM, and 1 on Ctrl-C.
            if isinstance(error.__context__, KeyboardInterrupt):
                raise _build_stop_error(signal.SIGINT, last) from None
            if isinstance(error, SIGTERMException) and trainer.local_rank == 0:
                raise _build_stop_error(signal.SIGTERM, last) from None
            raise
        except ProcessExitedException as error:
            if error.exit_code == SIGTERM_STATUS:
                raise _build_stop_error(signal.SIGTERM, last) from None
            raise
    return folder / "best.ckpt"


def _name(given: Any) -> str:
    """A path as it was given, and anything else by its kind."""
    return str(given) if isinstance(given, str | os.PathLike) else "none" if given is None else type(given).__name__


def _check_folder(folder: Path, resume: bool) -> None:
    require_writable(folder, "Checkpoints")
    if not resume and any(folder.glob("*.ckpt")):
        raise InputError(
            f"{folder} already holds checkpoints. Set resume to continue that run, or give another folder."
        )
    if (folder / "best.ckpt").exists() and not (folder / "last.ckpt").exists():
        raise InputError(
            f"{folder} has no last.ckpt to resume from, and starting anew would replace its best.ckpt. "
            "Pass that file as checkpoint, with another output folder."
        )


def _build_stop_error(cause: signal.Signals, last: Path) -> Stopped:
    kept = f"Set resume to go on from {last}." if last.exists() else "No checkpoint had been written yet."
    return Stopped(cause, f"Training was stopped by {cause.name}. {kept}")


class _Patience(EarlyStopping):
    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict | {"patience": self.patience})  # Lightning would put the old one back


def _starting_module(options: TrainingOptions) -> ProposalModule:
    sizes = {name: getattr(options, name) for name in SIZES if getattr(options, name) is not None}
    rate: dict[str, Any] = {} if options.learning_rate is None else {"learning_rate": options.learning_rate}
    widths = {name: getattr(options, name) for name in ATTRIBUTE_WIDTHS if getattr(options, name)}
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(options.seed)
        if options.network is not None and str(options.checkpoint or "none") == "none":
            return ProposalModule(**sizes, **widths, **rate, network=build_network(options.network))
        if str(options.checkpoint) == "none":
            return ProposalModule(**sizes, **widths, **rate)
        module = ProposalModule.pretrained(options.checkpoint, **rate, network=options.network)
    for name, size in (widths | (sizes if options.network is None else {})).items():
        if size != module.hparams.get(name, 0):
            raise InputError(
                f"{name} is {module.hparams.get(name, 0)} in the starting checkpoint, not {size}. "
                "Set checkpoint to 'none' to train another size from scratch."
            )
    return module


def _check_same_run(last: Path, recipe: dict[str, Any], steps: int) -> None:
    saved = read_checkpoint(last)
    before = saved.get("callbacks", {}).get(Checkpoints.__name__, {}).get("recipe")
    if before is None:
        raise InputError(f"{last} cannot be resumed, as train did not write it. Pass it as checkpoint to fine-tune it.")
    if saved[METADATA_KEY]["format_version"] < CURRENT_WEIGHTS_FORMAT:
        recipe = {name: value for name, value in recipe.items() if name != "checkpoint"}
    for name, value in recipe.items():
        if before.get(name) != value:
            change = (
                "is not the same" if name in ("input", "checkpoint") else f"was {before.get(name)!r}, not {value!r}"
            )
            raise InputError(
                f"Cannot resume {last}: {name} {change}. Give that run's settings, "
                "or pass the file as checkpoint with another output folder."
            )
    if 0 <= steps < saved["global_step"]:
        raise InputError(f"Cannot resume {last} to {steps} steps: it has done {saved['global_step']}. Raise steps.")


def _trainer(given: dict[str, Any] | None, options: TrainingOptions, folder: Path) -> Trainer:
    settings = dict(given or {})
    for name in sorted(settings.keys() - inspect.signature(Trainer).parameters.keys()):
        raise InputError(f"Lightning's Trainer has no setting {name!r}.")
    defaults: dict[str, Any] = {
        "max_steps": options.steps,
        "devices": 1,
        "logger": TensorBoardLogger(folder, name="", version="logs", default_hp_metric=False),
        "log_every_n_steps": min(10, options.validate_every),
        "gradient_clip_val": 1.0,
        "enable_checkpointing": False,
        "enable_model_summary": False,
        "enable_progress_bar": options.progress and sys.stderr.isatty(),
    }
    if settings.get("accelerator", "auto") == "auto" and torch.backends.mps.is_available():
        settings["accelerator"] = "cpu"  # Apple's GPU has no float64 or DDP, and no run of ours has been checked on it
    if settings.get("accelerator") != "cpu" and torch.cuda.is_available():
        defaults["deterministic"] = "warn"  # gradients would be summed by atomics, in another order each run
    defaults |= configure_slurm(settings)
    try:
        return Trainer(**defaults | settings)
    except (MisconfigurationException, RuntimeError, ValueError, TypeError) as error:
        raise InputError(f"Lightning refuses the trainer settings: {error}") from error
