"""Reconstructions and trained proposals, each made once and kept under a digest of all that it depends on."""

import hashlib
import json
import shutil
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
from pandas.util import hash_pandas_object

from hermes_pl.api import reconstruct
from hermes_pl.benchmark.paper.settings import Settings
from hermes_pl.data import History, Problem
from hermes_pl.io import read
from hermes_pl.mcmc.chains.target import Target, estimate_paper_parameters
from hermes_pl.model.parameters import BASE_PARAMETERS, INFECTION_RATE, RECOVERY_RATE, decode_parameter
from hermes_pl.options import InputOptions
from hermes_pl.proposal.checkpoint import PRETRAINED
from hermes_pl.synthetic.cases import Case
from hermes_pl.system.atomic import write_atomically

NUMERICAL_CODE = (
    *(f"{package}/**/*.py" for package in ("kernels", "model", "inference", "problem", "proposal", "training")),
    *("solver.py", "results/estimates.py", "benchmark/paper/runs.py"),
)
"""The files whose change makes kept work stale."""


class Estimate(NamedTuple):
    history: History  # Eq. 20, in the order of the case's labels
    rates: tuple[float, ...] = ()  # infection and recovery
    background: bool = False  # whether the strict model had to be given a background rate


class Runs:
    """The methods, on any case. `changes` are keywords of `reconstruct`, in place of the case's and the settings'."""

    def __init__(self, settings: Settings, folder: Path, device: str) -> None:
        self.settings, self.folder, self.device = settings, folder, device
        self.common = {"seed": settings.seed, "progress": False}
        package = Path(__file__).parents[2]
        files = [path for pattern in NUMERICAL_CODE for path in package.glob(pattern)]
        self.version = [_digest(path.read_bytes()) for path in (*sorted(files), PRETRAINED)]

    def default(self, case: Case, **changes: Any) -> Estimate:
        keywords = {"chains": self.settings.default_chains, "steps": self.settings.default_steps}
        keywords = case.keywords | self.common | keywords | changes
        return _estimate(self._kept(self._path("runs", case, keywords), lambda: self._reconstruct(case, keywords)))

    def paper(self, case: Case, from_scratch: int | None = None, **changes: Any) -> Estimate:
        """Algorithm 1, with a proposal fine-tuned on the case, or trained for `from_scratch` steps."""
        settings, infected = self.settings, int((case.history.infection <= case.end).sum())
        batch = min(max(round(settings.nodes_per_step / max(infected, 1)), 1), settings.largest_batch)
        shared = case.keywords | self.common | {"method": "paper"}
        training = shared | {"checkpoint": None, "steps": settings.tuning_steps, "batch_size": batch}
        if from_scratch is not None:
            training |= {"checkpoint": "none", "steps": from_scratch}
        sampling = shared | {"chains": settings.paper_chains, "steps": settings.paper_steps} | changes

        def make() -> dict[str, Any]:
            model = {"background_rate": settings.background_rate} if has_unexplained_infections(case) else {}
            checkpoint = self._proposal(case, training | model) if training["steps"] else training["checkpoint"]
            return self._reconstruct(case, sampling | model | {"checkpoint": checkpoint}) | {"background": bool(model)}

        return _estimate(self._kept(self._path("runs", case, sampling, training, settings.background_rate), make))

    def mean_field(self, case: Case) -> list[float]:
        """The infection and recovery rates that the paper's method holds fixed, which need no proposal."""

        def make() -> list[float]:
            problem = _problem(case)
            parameters, rows = estimate_paper_parameters(problem), (INFECTION_RATE, RECOVERY_RATE)
            return [float(decode_parameter(parameters[row], BASE_PARAMETERS[row], problem.weight_unit)) for row in rows]

        return self._kept(self._path("rates", case, case.keywords), make)

    def _reconstruct(self, case: Case, keywords: dict[str, Any]) -> dict[str, Any]:
        result = reconstruct(case.edges, case.snapshots, device=self.device, **keywords)
        if result.posterior.cut_short:  # the sampler has caught Ctrl-C, and half a run must not be kept
            raise KeyboardInterrupt
        history = np.array(result.expand_history(result.estimates.rounded))[:, result.labels.get_indexer(case.labels)]
        return {
            "history": history.tolist(),
            "rates": [result.summary[name]["mean"] for name in ("infection_rate", "recovery_rate")],
        }

    def _proposal(self, case: Case, keywords: dict[str, Any]) -> str:
        path = self._path("proposals", case, keywords).with_suffix(".ckpt")
        if not path.exists():
            from hermes_pl.training.fit import train

            trainer = build_trainer_settings(self.device) | {"logger": False}
            # Validating only at the end makes the best checkpoint the one after exactly these steps.
            once = {"validate_every": keywords["steps"], "validation_size": 1}
            with TemporaryDirectory() as out, write_atomically(path) as draft:
                best = train(case.edges, case.snapshots, out=out, trainer=trainer, **once, **keywords)
                shutil.copyfile(best, draft)
        return str(path)

    def _path(self, kind: str, case: Case, *settings: Any) -> Path:
        tables = [_digest(hash_pandas_object(table).to_numpy().tobytes()) for table in (case.edges, case.snapshots)]
        key = json.dumps([self.version, self.device, tables, settings], sort_keys=True)
        return self.folder / kind / f"{_digest(key.encode())}.json"

    def _kept(self, path: Path, make: Callable[[], Any]) -> Any:
        if not path.exists():
            text = json.dumps(make())
            with write_atomically(path) as draft:
                draft.write_text(text)
        return json.loads(path.read_text())


def build_trainer_settings(device: str) -> dict[str, Any]:
    """Return the settings of Lightning's `Trainer` that select `device`, such as "cpu" or "cuda:1"."""
    accelerator, _, index = device.partition(":")
    return {"accelerator": accelerator, "devices": [int(index)] if index else 1}


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:20]


def _estimate(kept: dict[str, Any]) -> Estimate:
    return Estimate(History(*np.array(kept["history"], np.int16)), tuple(kept["rates"]), kept.get("background", False))


def _problem(case: Case) -> Problem:
    return read(case.edges, case.snapshots, InputOptions(**case.keywords)).problem


def has_unexplained_infections(case: Case) -> bool:
    """Whether the snapshots show an infection that no contact explains, which the strict model refuses."""
    return bool(Target.from_problem(_problem(case)).mask.is_import[:-1].any())
