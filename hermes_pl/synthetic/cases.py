"""Outbreaks with a known history."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hermes_pl.backends.compiler.rng import generate_keys
from hermes_pl.data import ALWAYS, Contacts, Evidence, History, Problem
from hermes_pl.data.contacts import DEFAULT_LAYERS
from hermes_pl.errors import InputError
from hermes_pl.io import Clock, read_graph
from hermes_pl.io.disease import changes_of, course_of, given_values
from hermes_pl.io.graphs.network import PAIRED_GROUP
from hermes_pl.mcmc.posterior import Draws
from hermes_pl.model.build import build_simulation_data
from hermes_pl.model.parameters import DISPERSION_BLOCK, encode_parameters, list_parameters
from hermes_pl.model.progression import get_state_names
from hermes_pl.model.simulation import sample_infectivity, simulate_histories
from hermes_pl.model.trend import CHANGE_STD, format_change_name
from hermes_pl.options import InputOptions, SimulationOptions, split_keywords
from hermes_pl.results.tables import write_table
from hermes_pl.results.transmissions import sample_causes
from hermes_pl.synthetic.graphs import FAMILIES, random_groups
from hermes_pl.system.atomic import write_atomically

RECOVERY_RATE = 0.1  # unless the options say how long a case is infectious


@dataclass(frozen=True, eq=False)
class Case:
    """An outbreak on the steps 0..end. `reconstruct(case.edges, case.snapshots, **case.keywords)` reconstructs it."""

    edges: pd.DataFrame  # empty if there are only groups
    labels: pd.Index
    history: History
    end: int
    model: str
    times: Sequence[int]  # of the snapshots
    directed: bool = False
    course: dict[str, Any] = field(default_factory=dict)  # the keywords of its incubation and infectious periods
    groups: pd.DataFrame = field(default_factory=pd.DataFrame)  # by node
    infector: np.ndarray | None = None  # by node; negative for none

    @property
    def keywords(self) -> dict[str, Any]:
        keywords = {"sources": int((self.history.infection == 0).sum()), "model": self.model, "end": self.end}
        others = {"directed": self.directed, "groups": list(self.groups), **self.course}
        return keywords | {name: value for name, value in others.items() if value}

    @property
    def snapshots(self) -> pd.DataFrame:
        times, rows = np.array(self.times)[:, None], np.tile(np.arange(len(self.labels)), len(self.times))
        codes = np.sum([each <= times for each in self.history], axis=0, dtype=np.int8)
        state = pd.Categorical.from_codes(codes.ravel(), get_state_names(self.history))
        table = pd.DataFrame({"node": self.labels[rows], "time": times.repeat(len(self.labels)), "state": state})
        return table.assign(**{name: column.to_numpy()[rows] for name, column in self.groups.items()})

    @property
    def truth(self) -> pd.DataFrame:
        """`node`, `infected`, perhaps `onset`, and `recovered`, missing for never; and `infector`, if it is known."""
        onset = {"onset": self._onsets} if self.history.is_latent else {}
        events = {"infected": self.history.infection, **onset, "recovered": self.history.recovery}
        columns: dict[str, Any] = {
            k: pd.arrays.IntegerArray(t.astype(np.int64), t > self.end) for k, t in events.items()
        }
        if self.infector is not None:
            labels = (self.labels.astype("Int64") if self.labels.dtype.kind == "i" else self.labels).array
            columns["infector"] = labels.take(self.infector.clip(-1), allow_fill=True)
        return pd.DataFrame({"node": self.labels, **columns})

    @property
    def line_list(self) -> pd.DataFrame:
        """Each node's onset, which without an incubation period is its infection, and its groups."""
        times = np.where(self._onsets > self.end, "never", self._onsets.astype(str))
        name = "onset" if self.history.is_latent else "infected"
        return pd.DataFrame({"node": self.labels, name: times}).join(self.groups)

    @property
    def _onsets(self) -> np.ndarray:
        return self.history.infectious_from + math.floor(self.course.get("presymptomatic", 0) + 0.5)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes edges.csv, snapshots.csv, truth.csv and with onsets line_list.csv, never over files that are there."""
        names = (
            ["edges"] * bool(len(self.edges) or self.groups.empty)
            + ["snapshots", "truth"]
            + ["line_list"] * self.history.is_latent
        )
        paths = {name: Path(folder, f"{name}.csv") for name in names}
        for path in filter(Path.exists, paths.values()):
            raise InputError(f"{path} exists already. Give another folder, or remove the file.")
        for name, path in paths.items():
            with write_atomically(path) as draft:
                write_table(getattr(self, name), draft, index=False)


def simulate(graph: Any = None, **keywords: Any) -> Case:
    """An outbreak on `graph`, or on a generated one.

    `keywords` are those of `SimulationOptions`, and those of `InputOptions` that say how to read a graph.
    """
    simulator = Simulator.from_keywords(graph, keywords)
    return simulator.draw_case(simulator.options.seed, simulator.rng)


class Simulator:
    """Draws outbreaks on one graph, which is read or generated once.

    Args:
        graph: As for `reconstruct`, or None to generate one.
        reading: How to read it.
        options: The model and its parameters.

    Attributes:
        problem: The contacts and the disease, with no evidence and with every parameter given.
        parameters: The same parameters as a row for the kernels.
        times: The steps of the snapshots.
        rng: The generator of `options.seed`, after it has drawn the graph and the groups.
    """

    def __init__(self, graph: Any, reading: InputOptions, options: SimulationOptions) -> None:
        self.options = options
        self.rng = np.random.default_rng(options.seed)
        contacts, self.labels = _graph(graph, reading, options, self.rng)
        node_count = len(self.labels)
        self._edges = edge_table(contacts, self.labels)
        self._groups = pd.DataFrame(index=range(node_count))
        if sizes := options.group_sizes:
            groups = random_groups(node_count, [*sizes.values()], len(contacts.layers), self.rng)
            for name, group, node in zip(sizes, *(np.split(part, len(sizes)) for part in groups[:2]), strict=True):
                self._groups[name] = pd.Series(group - group[0], node)
            contacts = replace(contacts, layers=(*contacts.layers, *sizes), groups=groups).expand_groups_to_edges(
                PAIRED_GROUP
            )
        self.source_count = max(1, node_count // 20) if options.sources is None else options.sources
        if self.source_count > node_count:
            raise InputError(f"sources is {self.source_count:,}, but the graph has only {node_count:,} nodes.")
        self.problem = _problem(contacts, replace(options, sources=self.source_count))
        self._core = build_simulation_data(self.problem)
        parameters = list_parameters(self.problem)
        self.parameters = encode_parameters(self.problem.given, self.problem.weight_unit, node_count, 0, parameters)
        self.times = get_snapshot_times(options)

    @classmethod
    def from_keywords(cls, graph: Any, keywords: dict[str, Any]) -> Simulator:
        """Return the simulator for the arguments of `simulate`."""
        names = vars(SimulationOptions())
        options = SimulationOptions(**{name: value for name, value in keywords.items() if name in names})
        others = {name: value for name, value in keywords.items() if name not in names}
        return cls(graph, split_keywords(others, SimulationOptions)[0], options)

    def draw_case(self, seed: int, rng: np.random.Generator) -> Case:
        """Return an outbreak. `seed` determines its spread, and `rng` its infectivities and infectors."""
        data = self._core
        options = self.options
        infectivity = sample_infectivity(data, self.parameters[None], rng)
        drawn = simulate_histories(data, self.parameters, generate_keys(1, seed), self.source_count, infectivity).take(
            0
        )
        return Case(
            edges=self._edges,
            labels=self.labels,
            history=drawn.take(np.s_[:-1]),
            end=options.end,
            model="seir" if options.incubation and options.model == "sir" else options.model,
            times=self.times,
            directed=self.problem.contacts.directed,
            course={name: getattr(options, name) for name in ("incubation", "presymptomatic", "infectious_period")},
            groups=self._groups,
            infector=sample_causes(data, Draws(drawn, self.parameters, infectivity[0]), rng).infector[:-1],
        )


def get_snapshot_times(options: SimulationOptions) -> list[int]:
    return sorted(set(options.times or [max(options.end // 2, 1), options.end]))


def _graph(
    graph: Any, reading: InputOptions, options: SimulationOptions, rng: np.random.Generator
) -> tuple[Contacts, pd.Index]:
    if graph is not None:
        return read_graph(graph, reading, options.end)
    pairs = np.zeros((0, 2)) if options.group_sizes else FAMILIES[options.family](options.nodes, options.degree, rng)
    contacts = Contacts.build(options.nodes, pairs[:, 0], pairs[:, 1])
    return replace(contacts, layers=()) if options.group_sizes else contacts, pd.RangeIndex(options.nodes)


def _problem(contacts: Contacts, options: SimulationOptions) -> Problem:
    """With every parameter given."""
    ratios, end = options.rate_ratios or {}, options.end
    disease = course_of(options.incubation, options.presymptomatic, options.infectious_period, 1)
    changes = changes_of(list(ratios), Clock(end), end, "rate_ratios")
    disease = replace(disease, superspreading=options.dispersion is not None, changes=changes)
    given = {"recovery_rate": RECOVERY_RATE} | given_values(options, contacts.layers, disease, options.model != "si")
    given |= {format_change_name(k): math.log(ratio) / CHANGE_STD for k, ratio in enumerate(ratios.values())}
    given[DISPERSION_BLOCK.name] = options.dispersion or 0
    problem = Problem(contacts, Evidence.none(contacts.nodes, end, bool(disease.latent)), end, given, disease)
    if problem.infers_rate:
        raise InputError(
            f"`infection_rate` needs a rate for each of the layers {list(contacts.layers)}, or one number."
        )
    return problem


def edge_table(contacts: Contacts, labels: pd.Index) -> pd.DataFrame:
    rows = contacts.directed | (contacts.source < contacts.target)
    table = pd.DataFrame({"source": labels[contacts.source[rows]], "target": labels[contacts.target[rows]]})
    if (contacts.weight != 1).any():
        table["weight"] = contacts.weight[rows]
    if (contacts.step != ALWAYS).any():
        table["time"] = contacts.step[rows]
    if contacts.layers not in ((), DEFAULT_LAYERS):
        table["layer"] = np.array(contacts.layers, object)[contacts.edge_layers[rows]]
    return table
