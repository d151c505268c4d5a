"""The tables and summary of a posterior, computed lazily on first access."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from hermes_pl.data import History
from hermes_pl.data.model_data import CsrAdjacency, ModelData
from hermes_pl.errors import InputError
from hermes_pl.io import Clock, Reading
from hermes_pl.mcmc.posterior import Posterior
from hermes_pl.model.parameters import BASE_PARAMETER_NAMES
from hermes_pl.model.progression import EVENTS, INFECTION, INFECTIOUS, RECOVERY, get_state_names
from hermes_pl.model.transmission import compute_trend
from hermes_pl.results import transmissions as causes
from hermes_pl.results.attribution import Attribution, add_group_edges, compute_attribution
from hermes_pl.results.curves import Curves, compute_band, select_typical_draw
from hermes_pl.results.estimates import Estimates, compute_state_probabilities
from hermes_pl.results.open_population import simulate_unlisted_events
from hermes_pl.results.parameters import build_parameter_traces, summarize_parameters
from hermes_pl.results.reproduction_number import CohortTotals, sum_expected_offspring
from hermes_pl.results.schema import FORMAT_VERSION
from hermes_pl.results.step_formatter import StepFormatter
from hermes_pl.results.verdict import compute_diagnostics


class Result:
    """Base class of `Reconstruction` with the tables, which are the only input to storage, exports and the report.

    Args:
        reading: The parsed input.
        data: The problem restricted to the possibly infected nodes, followed by the sink.
        posterior: The sampler's output.
        settings: The run's settings, for the summary. Their "seed" also seeds the random draws in post-processing.
        seconds: The run's elapsed time.
    """

    def __init__(
        self, reading: Reading, data: ModelData, posterior: Posterior, settings: dict[str, Any], seconds: float
    ) -> None:
        self.reading = reading
        self.data = data
        self.posterior = posterior
        self.settings = settings
        self.seconds = seconds

    @cached_property
    def nodes(self) -> pd.DataFrame:
        """Per node: mean times of probable events, 90% intervals, and the probabilities of infection and its causes."""
        estimates = self.estimates
        columns = {}
        for event, name in self._event_names.items():
            columns[f"{name}_time"] = self._build_time_column(estimates.rounded[event], event)
        for event, name in self._event_names.items():
            columns[f"{name}_low"] = self._build_time_column(estimates.low[event], event)
            columns[f"{name}_high"] = self._build_time_column(estimates.high[event], event)
        for name in ("infected", "source", "background"):
            columns[f"{name}_probability"] = self._expand_to_all_nodes(getattr(estimates, name))
        infectivity = self.posterior.draws.infectivity
        if infectivity.size:
            is_infected = self.posterior.draws.history.infection <= self.data.end
            mean_infectivity = (infectivity * is_infected).sum(axis=0, dtype=float) / is_infected.sum(axis=0).clip(1)
            columns["infectivity"] = self._expand_to_all_nodes(
                np.where(is_infected.any(axis=0) & (estimates.infected > 0.5), mean_infectivity, np.nan)
            )
        return pd.DataFrame(columns, self.labels, copy=False)

    @property
    def states(self) -> tuple[str, ...]:
        """The labels of the last axis of `probabilities`: S, I, R, or S, E, I, R with an incubation period."""
        return get_state_names(self.data.bounds.earliest)

    @cached_property
    def history(self) -> pd.DataFrame:
        """The state of each node (row) at each time (column) in one typical posterior draw."""
        states = self.expand_history(self.typical_history).states(self.data.end)[
            :, self.reading.clock.get_last_substeps()
        ]
        table = pd.DataFrame({t: pd.Categorical.from_codes(codes, self.states) for t, codes in enumerate(states.T)})
        return table.set_axis(self.labels).set_axis(self.times, axis=1)

    @cached_property
    def probabilities(self) -> np.ndarray:
        """State probabilities of shape (node, time, state), in the order of `nodes`, `times` and `states`."""
        return np.ascontiguousarray(self.step_probabilities[:, self.reading.clock.get_last_substeps()])

    @cached_property
    def transmissions(self) -> pd.DataFrame:
        """The possible causes of each infection. `infector` and `layer` are missing unless `cause` is "contact"."""
        rows = self.indexed_transmissions
        node_indices = self.data.node_indices
        labels = (self.labels.astype("Int64") if self.labels.dtype.kind == "i" else self.labels).array
        return pd.DataFrame(
            {
                "infector": labels.take(
                    np.where(rows.infector < 0, -1, node_indices[rows.infector.clip(0)]), allow_fill=True
                ),
                "infectee": labels.take(node_indices[rows.infectee]),
                "probability": rows.probability,
                "in_history": rows.in_history,
                "cause": pd.Categorical.from_codes(-rows.infector.clip(max=0), causes.CAUSE_LABELS),
                "layer": pd.Categorical.from_codes(rows.layer, self.reading.problem.contacts.layers),
            }
        )

    @cached_property
    def onward_infections(self) -> pd.Series:
        """The expected number of secondary cases of each node."""
        return pd.Series(
            self._expand_to_all_nodes(self.indexed_transmissions.onward), self.labels, name="onward_infections"
        )

    @cached_property
    def source_candidates(self) -> pd.DataFrame:
        """The nodes with a positive `source_probability`, in descending order, with its cumulative fraction."""
        ranked = (
            self.nodes["source_probability"]
            .loc[lambda probability: probability > 0]
            .sort_values(ascending=False, kind="stable")
        )
        return ranked.to_frame().assign(cumulative_share=ranked.cumsum() / ranked.sum())

    @cached_property
    def curves(self) -> pd.DataFrame:
        """Per time: the expected counts, the reproduction number and the trend, each with a 90% band."""
        return self.step_curves if self.reading.clock.substeps == 1 else self._build_curves(self.reading.clock)

    @cached_property
    def traces(self) -> dict[str, np.ndarray]:
        """Traces after warm-up by name, of shape (chain, record), recorded at `posterior.traces.iterations`."""
        return build_parameter_traces(self.reading.problem, self.posterior, self.reading.clock.substeps)

    @cached_property
    def summary(self) -> dict[str, Any]:
        """The parameter estimates with 90% intervals, a summary of the input, the diagnostics and the settings."""
        problem = self.reading.problem
        disease = self.reading.problem.disease
        summary = summarize_parameters(
            self.reading, self.data, self.posterior, self.traces, self.estimates, self._attribution
        )
        model_settings = {
            "model": "".join(self.states[: None if problem.recovers else -1]).lower(),
            "population": "open" if disease.is_open else "closed",
            **{name: bool(getattr(disease, name)) for name in ("period_shape", "trend", "superspreading")},
            "exact_sources": disease.exact_sources,
            "given": {name.removesuffix("_rate"): problem.given.get(name) for name in BASE_PARAMETER_NAMES},
            "clock": self.reading.clock.to_dict(),
        }
        source_probabilities = self.estimates.source
        last_observed = problem.last_observation_time
        likeliest_source = (
            {
                "node": str(self.labels[self.data.node_indices[source_probabilities.argmax()]]),
                "probability": float(source_probabilities.max()),
            }
            if source_probabilities.any()
            else None
        )
        return summary | {
            "ever_infected": self.count_infected_by(problem.end),
            "infected_when_observed": self.count_infected_by(last_observed) if last_observed < problem.end else None,
            "likeliest_source": likeliest_source,
            "input": self.reading.account | {"notes": self.reading.notes},
            "diagnostics": compute_diagnostics(
                self.reading, self.spans, self.data, self.posterior, self.estimates, summary["sources"]
            ),
            "settings": self.settings | model_settings,
            "seconds": self.seconds,
            "format_version": FORMAT_VERSION,
        }

    def draws(self, count: int | None = None) -> pd.DataFrame:
        """Return joint posterior draws: the event times of each infected node, indexed by draw and node.

        `count` draws are selected at even intervals from the stored ones. By default, all are returned.
        """
        stored = self.posterior.draws
        if count is not None and not 0 < count <= len(stored.parameters):
            raise InputError(
                f"{len(stored.parameters)} draws were kept, so {count} cannot be given. Reconstruct with draws={count}."
            )
        draw_indices = np.linspace(0, len(stored.parameters) - 1, count or len(stored.parameters)).round().astype(int)
        draw, node = np.nonzero(stored.history.infection[draw_indices] <= self.data.end)
        times = {
            f"{name}_time": self.reading.clock.to_output_times(
                stored.history[event][draw_indices[draw], node] + self._get_onset_delay(event)
            )
            for event, name in self._event_names.items()
        }
        index = pd.MultiIndex(
            [np.arange(len(draw_indices)), self.labels], [draw, self.data.node_indices[node]], names=["draw", "node"]
        )
        return pd.DataFrame(times, index)

    # Lower-level members. Unless noted otherwise, they use the sampler's steps and node indices, as the kernels do.

    @cached_property
    def labels(self) -> pd.Index:
        """The user's node labels, which index the tables."""
        return self.reading.labels.rename("node")

    @cached_property
    def times(self) -> pd.Index:
        """The output steps in the user's time units, which index the tables."""
        return _build_time_index(self.reading.clock.output_clock)

    @cached_property
    def step_probabilities(self) -> np.ndarray:
        """`probabilities` at each of the sampler's steps."""
        return compute_state_probabilities(self.data, self.posterior.sums, self.reading.problem.evidence.immune)

    @cached_property
    def step_curves(self) -> pd.DataFrame:
        """`curves` at each of the sampler's steps."""
        return self._build_curves(self._step_clock)

    def count_infected_by(self, step: int) -> float:
        """Return the expected number of cases infected by `step`, including an open population's unlisted cases."""
        return self.estimates.infected_by(step) + float(np.mean(self._count_unlisted_by(step)))

    def count_infected_in_draws(self, step: int) -> np.ndarray:
        """Return the number of cases infected by `step` in each stored draw, including unlisted cases."""
        return np.asarray((self.posterior.draws.history.infection <= step).sum(axis=1) + self._count_unlisted_by(step))

    def _count_unlisted_by(self, step: int) -> np.ndarray | int:
        return (
            0
            if self._unlisted_event_counts is None
            else self._unlisted_event_counts[INFECTION, :, : step + 1].sum(axis=1)
        )

    @cached_property
    def _unlisted_event_counts(self) -> np.ndarray | None:
        """Simulated (event, draw, time) counts for cases that are not nodes, or None in a closed population."""
        problem = self.reading.problem
        rng = np.random.default_rng(self.settings["seed"])
        return (
            simulate_unlisted_events(problem, self.data, self.posterior.draws, rng) if problem.disease.is_open else None
        )

    @cached_property
    def _cohort_totals(self) -> CohortTotals:
        return sum_expected_offspring(self.reading.problem, self.data, self.posterior.draws)

    @property
    def _step_clock(self) -> Clock:
        """A clock whose output steps are the sampler's steps."""
        return replace(self.reading.clock, substeps=1)

    def _build_curves(self, clock: Clock) -> pd.DataFrame:
        """Return the `curves` table on the steps of `clock.output_clock`."""
        problem = self.reading.problem
        draws = self.posterior.draws
        counts = Curves.from_draws(
            self.estimates, draws.history, problem.evidence.immune, clock, self._unlisted_event_counts
        )
        statistics = {"": counts.mean, "_low": counts.low, "_high": counts.high}
        columns = {
            name + suffix: statistic[index]
            for index, name in enumerate(counts.names)
            for suffix, statistic in statistics.items()
        }
        offspring, cases = map(clock.sum_substeps, self._cohort_totals)
        trend = np.pad(compute_trend(self.data, draws.parameters), ((0, 0), (0, 1)), mode="edge")
        for name, values in (
            ("reproduction_number", offspring / np.where(cases > 0, cases, np.nan)),
            ("transmission", clock.sum_substeps(trend) / clock.sum_substeps(np.ones(clock.end + 1))),
        ):
            columns |= {name + suffix: statistic for suffix, statistic in compute_band(values).items()}
        columns["forecast"] = np.arange(clock.end + 1)[clock.get_last_substeps()] > problem.last_observation_time
        return pd.DataFrame(columns, _build_time_index(clock.output_clock))

    @cached_property
    def spans(self) -> StepFormatter:
        return StepFormatter.from_reading(self.reading)

    @cached_property
    def estimates(self) -> Estimates:
        return Estimates.from_marginal_sums(self.data, self.posterior.sums, self.reading.problem.disease.presymptomatic)

    @cached_property
    def typical_history(self) -> History:
        """The typical draw's event times for the nodes of `data`."""
        return self.posterior.draws.history.take(self._typical_draw_index)

    @cached_property
    def indexed_transmissions(self) -> causes.Transmissions:
        """`transmissions` and `onward_infections`, with the node indices of `data`."""
        is_infected = self.typical_history.infection <= self.data.end
        return causes.build_transmissions(
            self.data, self._candidate_edges, self._attribution, self.estimates, self._typical_causes, is_infected
        )

    @cached_property
    def _typical_causes(self) -> causes.Causes:
        """One sampled cause for each infection in the typical draw."""
        draw = self.posterior.draws.take(self._typical_draw_index)
        rng = np.random.default_rng(self.settings["seed"])
        return causes.sample_causes(self.data, draw, rng)

    @cached_property
    def _candidate_edges(self) -> CsrAdjacency:
        """The incoming edges, plus the pairs within groups that are probable or transmit in the typical draw."""
        if not len(self.reading.problem.contacts.groups.node):
            return self.data.incoming
        return add_group_edges(self.data, self.posterior.draws, self._typical_causes.group_pairs)

    @cached_property
    def _attribution(self) -> Attribution:
        return compute_attribution(self.data, self.posterior.draws, self._candidate_edges)

    @property
    def _event_names(self) -> dict[int, str]:
        """The column name prefix of each of the model's events, in chronological order."""
        onset = {INFECTIOUS: "onset"} if self.data.bounds.earliest.is_latent else {}
        return {INFECTION: EVENTS[INFECTION], **onset, RECOVERY: EVENTS[RECOVERY]}

    def _get_onset_delay(self, event: int) -> int:
        """Return the steps from the start of infectiousness to symptom onset, or 0 if `event` is not `INFECTIOUS`.

        The sampler stores the start of infectiousness, whereas the tables report the onset.
        """
        return self.reading.problem.disease.presymptomatic * (event == INFECTIOUS)

    @cached_property
    def _typical_draw_index(self) -> int:
        history = self.posterior.draws.history
        counts = Curves.from_draws(self.estimates, history, self.reading.problem.evidence.immune, self._step_clock)
        return select_typical_draw(counts, self.estimates, history)

    def expand_history(self, history: History) -> History:
        """Expand a `history` of the nodes of `data` to all nodes. All event times of an immune node are 0."""
        immune = self.reading.problem.evidence.immune
        return history.map(lambda times: self._expand_to_all_nodes(times) * ~immune)

    def _expand_to_all_nodes(self, values: np.ndarray) -> np.ndarray:
        """Expand `values` from the nodes of `data` to all nodes. The others get the sink's value, `values[-1]`."""
        expanded = np.full(len(self.labels), values[-1])
        expanded[self.data.node_indices] = values[:-1]
        return expanded

    def _build_time_column(self, steps: np.ndarray, event: int) -> Any:
        """Convert the `steps` of `event` for the nodes of `data` to the user's times for all nodes.

        Immune nodes are never infected, and are recovered from step 0.
        """
        steps = self._expand_to_all_nodes(steps) + self._get_onset_delay(event)
        return self.reading.clock.to_output_times(
            steps * ~self.reading.problem.evidence.immune if event == RECOVERY else steps
        )


def _build_time_index(clock: Clock) -> pd.Index:
    times = pd.Index(clock.times(np.arange(clock.end + 1)), name="time")
    return times if clock.dated else pd.Index(times.to_numpy(times.dtype.numpy_dtype), name="time")
