"""The LightningDataModule: an endless stream of simulated or recorded histories."""

import hashlib
import inspect
import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from pytorch_lightning import LightningDataModule
from torch.utils.data import DataLoader

from hermes_pl.data import Problem
from hermes_pl.errors import InputError
from hermes_pl.io import Outbreaks, Reading, read_many
from hermes_pl.io.graphs.kinds import is_graph_list
from hermes_pl.options import InputOptions, SamplingOptions, SimulationOptions, TrainingOptions, split_keywords
from hermes_pl.proposal.correction.encoding import FeatureEncoding, fit_encoding
from hermes_pl.synthetic.cases import get_snapshot_times
from hermes_pl.system import memory
from hermes_pl.training.data_settings import refuse_placeholders, to_hyperparameters
from hermes_pl.training.generated import generate_example
from hermes_pl.training.rates import build_known_model, estimate_model
from hermes_pl.training.records import RecordReader, Records
from hermes_pl.training.scenarios import Observed, OutbreakModel, Scenario
from hermes_pl.training.simulated_records import (
    INITIAL_OUTBREAKS,
    SimulatedRecords,
    draw_line_lists,
    observe_line_list,
)
from hermes_pl.training.stream import Batches, RangeSampler, StreamLoader
from hermes_pl.training.workers import count_default_workers

TRAINING, VALIDATION, TEST = range(3)
NODES_A_BATCH, MOST_A_BATCH = 25_000, 10
SMALL_RECORDS, MOST_SMALL_RECORDS = 1000, 32  # records of a few cases are batched until they hold this many
MOST_OBSERVED = 256  # outbreaks of the observations that examples are modelled on


class OutbreakDataModule(LightningDataModule):
    """Streams simulated or recorded histories and their masks. Batch `k` follows from the seed, the rank and `k` alone.

    Args:
        graph: As for `reconstruct`, or a list of graphs. With None, graphs are generated, as in pretraining.
        observations: As for `reconstruct`, but it may hold many outbreaks; with a list of graphs, one for each.
            Histories are observed as those were, and simulated under their estimated rates. With None they are
            simulated under the rates that are given, up to `end`.
        histories: A line list of recorded outbreaks, to stream in place of simulated ones. A fifth are held out.
        test_histories: More of them, for `Trainer.test`. By default it hides the held-out ones afresh.
        simulator: A function from a NumPy generator to the line list of one outbreak, in place of `histories`.
        times: With no observations, the steps of the snapshots. By default half way and at `end`.
        batch_size: Histories a batch. By default 10, fewer of large outbreaks, and up to 32 small records.
        batches_per_epoch: An epoch only sets how often the trainer validates: no batch is ever seen twice.
        validation_size: The number of histories, the same each time, to validate on. By default a batch, or all that
            are held out.
        method: "paper" simulates the strict model under mean-field rates; "default" under sampled rates. Validation
            scores that method, and `predict` runs it.
        sampling: Keywords of `reconstruct` for `predict`, such as `chains` and `steps`.
        workers: Processes that make batches beside each training process. By default up to 8 with a GPU, else 0.
        seed: Seeds the stream. By default the seed of `seed_everything`, or 0.
        **keywords: The keywords of `reconstruct` that describe the input, such as `sources`.
    """

    def __init__(
        self,
        graph: Any = None,
        observations: Any = None,
        *,
        histories: Any = None,
        test_histories: Any = None,
        simulator: Callable | None = None,
        times: list[int] | None = None,
        batch_size: int | None = None,
        batches_per_epoch: int = 50,
        validation_size: int | None = None,
        method: str = "default",
        sampling: dict[str, Any] | None = None,
        workers: int | None = None,
        seed: int | None = None,
        **keywords: Any,
    ) -> None:
        super().__init__()
        inputs = {"graph": graph, "observations": observations, "test_histories": test_histories}
        own: dict[str, Any] = {
            "histories": histories,
            "simulator": simulator,
            "times": times,
            "batch_size": batch_size,
            "validation_size": validation_size,
            "method": method,
            "workers": workers,
            "seed": int(os.environ.get("PL_GLOBAL_SEED", 0)) if seed is None else seed,
        }
        refuse_placeholders(inputs | own | keywords)
        if clash := sorted(keywords.keys() & vars(TrainingOptions()).keys()):
            raise InputError(f"{clash[0]} is a setting of training, not of its data.")
        _, self.options = split_keywords(keywords | own | {"validate_every": batches_per_epoch}, TrainingOptions)
        self._reading = InputOptions(**keywords)  # LightningCLI finds the keywords by following this call.
        self._sampling = dict(sampling or {})
        self.get_sampling_options()  # Invalid keywords are refused before training, not after it.
        settings = inputs | own | keywords | {"batches_per_epoch": batches_per_epoch, "sampling": sampling}
        # Given this frame, Lightning would compare the dict with each argument, which fails for a DataFrame.
        self.save_hyperparameters(to_hyperparameters(settings), frame=inspect.stack(0)[-1].frame)

        self.has_graph_list = is_graph_list(graph)
        graphs = list(graph) if self.has_graph_list else [graph]
        _check_combination(graphs, observations, test_histories, self._reading, self.options)
        self._inputs = _pair_inputs(graphs, observations, self.has_graph_list)
        self.observed = _read_observed(self.read_outbreaks())
        self.scenarios: dict[int, Scenario] = {}
        self.records: Records | None = None  # all of them
        self.coding: FeatureEncoding = {}
        self._known_models: list[OutbreakModel] = []
        if histories is not None or simulator is not None:
            self._read_records(graphs[0], test_histories)
            return
        if graph is not None and observations is None:
            self._known_models = [build_known_model(each, self._reading, self.options.times) for each in graphs]
        self.batch_size = _batch_size(self._get_problems(), self.options.batch_size)
        self.sizes = dict.fromkeys((VALIDATION, TEST), self.options.validation_size or self.batch_size)

    def read_outbreaks(self) -> list[Outbreaks]:
        """Return the observed outbreaks of each graph."""
        return [read_many(graph, observations, self._reading) for graph, observations in self._inputs]

    def get_sampling_options(self, **defaults: Any) -> SamplingOptions:
        """Return the options of `predict`: `sampling`, over `method`, `seed` and `defaults`."""
        defaults |= {"method": self.options.method, "seed": self.options.seed, "progress": False}
        reading, options = split_keywords(defaults | self._sampling, SamplingOptions)
        for name in sorted(self._sampling.keys() & {*vars(reading), "checkpoint", "network", "distributed"}):
            raise InputError(f"`sampling` cannot set `{name}`. It comes from the data module, module or trainer.")
        return options

    def digest(self) -> str:
        """Return a digest that differs between different inputs."""
        parts = [problem.fingerprint for problem in self._get_problems()]
        parts += [repr(model.survey.snapshots) for model in self._known_models]
        parts += [self.records.digest()] if self.records else []
        return hashlib.sha256("".join(parts).encode()).hexdigest()[:16]

    def setup(self, stage: str | None = None) -> None:
        if not self.scenarios and stage != "predict":
            estimated = [estimate_model(each, self.options.method, self.options.seed) for each in self.observed]
            models = self._known_models + estimated
            self.scenarios = dict.fromkeys(
                (TRAINING, VALIDATION, TEST), Observed(models) if models else generate_example
            )

    def batches(self, stage: int) -> Batches:
        """Every rank validates on the same records, so that all agree on whether the correction helps."""
        self.setup()
        return Batches(
            scenario=self.scenarios[stage],
            seed=(self.options.seed, stage),
            rank=self.trainer.global_rank if self.trainer and (stage == TRAINING or not self.records) else 0,
            batch_size=self.batch_size,
            batches_per_epoch=self.options.validate_every,
            example_count=self.sizes.get(stage),
            method=self.options.method,
        )

    def train_dataloader(self) -> DataLoader:
        batches = self.batches(TRAINING)
        is_default = self.options.workers is None
        worker_count = self.options.workers or (count_default_workers(self.trainer, batches) if is_default else 0)
        loader = StreamLoader(
            batches,
            batch_size=None,
            sampler=RangeSampler(range(len(batches))),
            num_workers=worker_count,
            multiprocessing_context="fork" if is_default and worker_count else None,
            persistent_workers=worker_count > 0,
        )
        loader.trainer = self.trainer
        return loader

    def val_dataloader(self) -> DataLoader:
        return self._build_fixed_loader(VALIDATION)

    def test_dataloader(self) -> DataLoader:
        return self._build_fixed_loader(TEST)

    def predict_dataloader(self) -> DataLoader:
        """Return a loader of this rank's share of the observed outbreaks, as a graph's index and an outbreak's."""
        if not self._inputs:
            raise InputError("There is nothing to predict. Give the data module a graph and observations.")
        pairs = [(graph, index) for graph, each in enumerate(self.read_outbreaks()) for index in range(len(each))]
        indices = range(len(pairs))
        own = indices[self.trainer.global_rank :: self.trainer.world_size] if self.trainer else indices
        return DataLoader(pairs, None, sampler=RangeSampler(own))  # type: ignore[arg-type]

    def _get_problems(self) -> list[Problem]:
        return [each.problem for each in self.observed] + [model.problem for model in self._known_models]

    def _build_fixed_loader(self, stage: int) -> DataLoader:
        batches = self.batches(stage)
        return DataLoader(batches, None, sampler=RangeSampler(range(len(batches))))

    def _read_records(self, graph: Any, test_histories: Any) -> None:
        """Set the scenarios and the sizes from `histories`, or from the first outbreaks of `simulator`."""
        options = self.options
        histories: Any = options.histories
        reading = self._reading
        if options.simulator is not None:
            histories = draw_line_lists(options.simulator, np.random.default_rng(options.seed), INITIAL_OUTBREAKS)
        if not self.observed:
            span = SimulationOptions(end=reading.end, times=options.times)  # type: ignore[arg-type]
            snapshots, reading = observe_line_list(graph, histories, reading, span.end, get_snapshot_times(span))
            self.observed = _read_observed([read_many(graph, snapshots, reading)])
        features = self.observed[0].features
        self.coding = fit_encoding(features.table) if features else {}
        reader = RecordReader(graph, self.observed, reading)
        self.records = Records.read(reader, histories, self.coding)
        training, held_out = self.records.split(options.seed)
        tested = held_out
        if test_histories is not None:
            tested = Records.read(reader, test_histories, self.coding)
            tested = replace(tested, habits=self.records.habits, in_turn=True, counted=False)
        self.scenarios = {TRAINING: training, VALIDATION: held_out, TEST: tested}
        if options.simulator is not None:
            self.scenarios[TRAINING] = SimulatedRecords(options.simulator, reader, training)
        self.batch_size = _batch_size(self._get_problems(), options.batch_size, self.records)
        validation_size = min(options.validation_size or len(held_out.records), len(held_out.records))
        self.sizes = {VALIDATION: validation_size, TEST: len(tested.records)}


def _pair_inputs(graphs: list[Any], observations: Any, is_list: bool) -> list[tuple[Any, Any]]:
    """Return each graph with its observations, or nothing if there are none."""
    if observations is None:
        return []
    if not is_list:
        return [(graphs[0], observations)]
    if not isinstance(observations, list | tuple) or len(observations) != len(graphs):
        raise InputError(f"`graph` is a list of {len(graphs)}, so `observations` must be a list of as many, or None.")
    return list(zip(graphs, observations, strict=True))


def _read_observed(outbreaks_by_graph: list[Outbreaks]) -> list[Reading]:
    """Return up to `MOST_OBSERVED` evenly spaced outbreaks, and at least one of each graph."""
    readings = []
    for outbreaks in outbreaks_by_graph:
        count = min(len(outbreaks), max(MOST_OBSERVED // len(outbreaks_by_graph), 1))
        readings += [outbreaks[index] for index in np.linspace(0, len(outbreaks) - 1, count).astype(int)]
    return readings


def _check_combination(
    graphs: list[Any], observations: Any, test_histories: Any, reading: InputOptions, options: TrainingOptions
) -> None:
    has_records = options.histories is not None or options.simulator is not None
    if observations is not None and options.times is not None:
        raise InputError("`times` is for training with no observations. Leave out one of the two.")
    if observations is None and graphs[0] is None:
        if has_records or options.times is not None or reading != InputOptions():
            raise InputError("With no graph and no observations, graphs and rates are generated. Give a graph too.")
    elif observations is None and (reading.end is None or (reading.infection_rate is None and not has_records)):
        raise InputError(
            "Training on a graph needs its observations too, to know how outbreaks on it spread and are seen. "
            f"Or give {'' if has_records else '`infection_rate` and '}`end`."
        )
    if not has_records:
        if reading.node_features is not None or test_histories is not None:
            raise InputError(
                "`node_features` and `test_histories` need `histories`: simulated outbreaks depend on neither."
            )
    elif options.histories is not None and options.simulator is not None:
        raise InputError("`histories` and `simulator` both give the outbreaks to train on. Leave out one.")
    elif len(graphs) > 1:
        raise InputError(f"`histories` and `simulator` are for one graph, but `graph` is a list of {len(graphs)}.")
    elif reading.population == "open":
        raise InputError("Recorded outbreaks share one graph of all who are at risk, so `population` cannot be open.")
    elif options.method == "paper":
        raise InputError("The paper's method learns from simulated histories alone. Leave out `histories` or `method`.")


def _batch_size(problems: list[Problem], asked: int | None, records: Records | None = None) -> int:
    """Refuses a batch whose gradients cannot fit in memory."""
    nodes = arcs = 1
    for problem in problems:
        active, contacts = problem.evidence.bounds.earliest.infection <= problem.end, problem.contacts
        if problem.evidence.immune.all():
            raise InputError("Every node is immune from the start, so there is no outbreak to train on.")
        nodes = max(nodes, int(active.sum()))
        arcs = max(arcs, int((active[contacts.source] & active[contacts.target]).sum()) * (1 + contacts.directed))
    size = asked or int(np.clip(NODES_A_BATCH // nodes, 1, MOST_A_BATCH))
    if records and not asked and size == MOST_A_BATCH:
        cases = float(np.mean([len(record.nodes) for record in records.records]))
        size = int(np.clip(SMALL_RECORDS // max(cases, _mean_nodes(problems)), size, MOST_SMALL_RECORDS))
    memory.require_memory(
        size * (memory.TRAINING_BYTES_PER_NODE * nodes + memory.TRAINING_BYTES_PER_EDGE * arcs),
        f"A batch of {size:,} such outbreaks",
        "Lower batch_size or train on part of the graph; the pretrained proposal needs no training.",
    )
    return size


def _mean_nodes(problems: list[Problem]) -> float:
    return float(np.mean([(each.evidence.bounds.earliest.infection <= each.end).sum() for each in problems]))
