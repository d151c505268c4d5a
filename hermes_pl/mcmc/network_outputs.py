"""Runs the proposal network on one outbreak, to get the proposal's coefficients and any learned time weights."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from hermes_pl.data import Contacts
from hermes_pl.data.model_data import ModelData
from hermes_pl.data.time_weights import EventTimeIndex, TimeWeights
from hermes_pl.errors import InputError
from hermes_pl.io import Clock, Reading
from hermes_pl.io.tables.labels import label_keys
from hermes_pl.mcmc.chains.target import Target
from hermes_pl.model.build import build_model_data
from hermes_pl.proposal.correction.cells import CellFeatureBuilder
from hermes_pl.proposal.correction.encoding import encode_features
from hermes_pl.proposal.correction.head import Correction
from hermes_pl.proposal.correction.histograms import Calendar, NodeTimeHistograms
from hermes_pl.proposal.estimator import LogisticEstimates
from hermes_pl.proposal.network import ProposalNetwork

MAX_NODE_TIMES_PER_CHUNK = 1 << 18  # (node, time) pairs whose features are built at once, to limit memory use.
_DAY = pd.Timedelta(days=1)
# For each graph, the histograms that it was last compared with, and whether they were learned on that graph.
_GRAPH_MATCH_CACHE: WeakKeyDictionary[Contacts, tuple[NodeTimeHistograms, bool]] = WeakKeyDictionary()


class NetworkOutputs(NamedTuple):
    """The results of `run_proposal_network`."""

    target: Target  # Includes the learned time weights, if a correction was applied.
    coefficients: np.ndarray | None  # Of the proposal distribution. None if there is no network.
    estimates: LogisticEstimates | None  # Of the rates and event times, if the network made any.
    correction: dict[str, Any]  # The summary's entry on which correction was applied.
    notes: list[str]  # Messages for the user.


def run_proposal_network(
    reading: Reading, target: Target, network: ProposalNetwork | None, device: str, apply_correction: bool
) -> NetworkOutputs:
    """Run `network` on one outbreak, and apply its learned correction to `target` if it has a validated one.

    Time weights are learned only for the observed times, so all forecast times of an event get the same weight.

    Args:
        reading: The parsed input.
        target: The target distribution, without a correction.
        network: The proposal network, or None to return `target` with no coefficients or estimates.
        device: The PyTorch device on which to run the network.
        apply_correction: Whether the correction may be applied.
    """
    no_correction = {"applied": "none", "matched_nodes": 0}
    if network is None:
        return NetworkOutputs(target, None, None, no_correction, _list_unused_feature_notes(reading))
    correction = network.correction if apply_correction else None
    predict = partial(
        network.predict, parameters=target.conditioning_parameters, device=device, attributes=reading.attributes
    )
    histograms = correction.habits if correction is not None and correction.trusted else None
    if correction is None or histograms is None or not target.last_observation_time:
        coefficients, estimates = predict(target.data)[:2]
        if estimates and 0 < target.last_observation_time < target.data.end:
            observed_data = build_model_data(reading.problem.until(target.last_observation_time))
            estimates = _remap_estimates(predict(observed_data).estimates, observed_data, target.data)
        notes = _list_uncorrected_notes(reading, correction)
        return NetworkOutputs(target, coefficients, estimates, no_correction, notes)

    has_forecast = target.last_observation_time != target.data.end
    observed_data = (
        build_model_data(reading.problem.until(target.last_observation_time)) if has_forecast else target.data
    )
    labels = label_keys(reading.labels[observed_data.node_indices])
    # Each node's row in `histograms`, or -1 if it has none.
    rows = histograms.rows(labels) if _is_known_graph(histograms, reading) else np.full(len(labels), -1)
    reader = CellFeatureBuilder(observed_data.proposal_view, build_calendar(reading.clock), histograms)
    chunk_size = max(MAX_NODE_TIMES_PER_CHUNK // (observed_data.end + 2), 1)
    chunks = (slice(start, min(start + chunk_size, len(rows))) for start in range(0, len(rows), chunk_size))
    inputs = (reader.read(nodes, histograms.counts_at(rows[nodes])) for nodes in chunks)
    encoded_features = _encode_node_features(reading, labels, correction)
    coefficients, estimates, weights = predict(observed_data, coded=encoded_features, inputs=inputs)
    if has_forecast:
        coefficients = predict(target.data).coefficients
        estimates = _remap_estimates(estimates, observed_data, target.data)
        weights = remap_weights(weights, observed_data, target.data)

    matched_count = int((rows >= 0).sum())
    scope = (
        f"with what it learned of {matched_count:,} of these nodes" if matched_count else "but only its general part"
    )
    note = f"Applied the checkpoint's correction from {histograms.outbreaks:,} recorded outbreaks, {scope}."
    summary = {"applied": "general and by node" if matched_count else "general", "matched_nodes": matched_count}
    notes = [note, *([] if correction.coding else _list_unused_feature_notes(reading))]
    corrected_target = replace(target, data=target.data.with_time_weights(weights))
    return NetworkOutputs(corrected_target, coefficients, estimates, summary, notes)


def build_calendar(clock: Clock) -> Calendar:
    """Return the start and step length of `clock` as floats. Dates are in days, counted from the Unix epoch."""
    if isinstance(clock.start, pd.Timestamp):
        return Calendar((clock.start.tz_localize(None) - pd.Timestamp(0)) / _DAY, clock.step / _DAY, True)
    return Calendar(float(clock.start), float(clock.step), False)


def remap_weights(weights: TimeWeights, observed_data: ModelData, data: ModelData) -> TimeWeights:
    """Map `weights` from the layout of `observed_data` to that of `data`, which has the same graph.

    A time outside the bounds of `observed_data` gets the weight of the nearest time within them.
    """
    entries = EventTimeIndex.from_bounds(data.bounds.ends)
    remapped = TimeWeights.uniform(data.bounds)
    observed_nodes = _build_node_index_map(observed_data, data)[entries.node]
    earliest, latest, offsets = (
        np.array(by_event)[entries.event, observed_nodes] for by_event in (*observed_data.bounds.ends, weights.offsets)
    )
    remapped.log_values[:] = weights.log_values[offsets + entries.time.clip(earliest, latest)]
    return remapped


def _remap_estimates(
    estimates: LogisticEstimates | None, observed_data: ModelData, data: ModelData
) -> LogisticEstimates | None:
    """Map `estimates` from the nodes of `observed_data` to those of `data`, which includes a forecast.

    The estimates are not computed on `data`, because it has no boundary of known susceptible nodes from which the
    network could estimate how far the outbreak has spread.
    """
    node_index_map = _build_node_index_map(observed_data, data)
    return estimates and estimates._replace(times=estimates.times[node_index_map])


def _build_node_index_map(observed_data: ModelData, data: ModelData) -> np.ndarray:
    """Return the index in `observed_data` of each node of `data`. The sink and missing nodes map to -1, its sink."""
    return np.append(pd.Index(observed_data.node_indices).get_indexer(data.node_indices), -1)


def _is_known_graph(histograms: NodeTimeHistograms, reading: Reading) -> bool:
    """Return whether `histograms` were learned on the graph of `reading`."""
    contacts = reading.problem.contacts
    if contacts not in _GRAPH_MATCH_CACHE or _GRAPH_MATCH_CACHE[contacts][0] is not histograms:
        _GRAPH_MATCH_CACHE[contacts] = histograms, histograms.graph.matches(contacts, label_keys(reading.labels))
    return _GRAPH_MATCH_CACHE[contacts][1]


def _encode_node_features(reading: Reading, labels: pd.Index, correction: Correction) -> np.ndarray:
    """Return the (node, feature) encoding that `correction` expects of the nodes with `labels`."""
    if not correction.coding:
        return np.zeros((len(labels), 0), np.float32)
    if reading.features is None:
        names = ", ".join(list(correction.coding)[:5])
        raise InputError(f"The checkpoint was trained with `node_features`, such as {names}. Give them here too.")
    return encode_features(reading.features.of(labels), correction.coding)


def _list_uncorrected_notes(reading: Reading, correction: Correction | None) -> list[str]:
    """Return the notes for a run in which no correction is applied."""
    if correction is not None and not correction.trusted:
        return ["The checkpoint's correction is not applied: it did not help on the outbreaks that were held out."]
    return _list_unused_feature_notes(reading)


def _list_unused_feature_notes(reading: Reading) -> list[str]:
    """Return a note that `node_features` are unused if the user passed any, or else an empty list."""
    if reading.features is not None and reading.features.asked_for:
        return ["`node_features` are unused: only a checkpoint trained with them and `histories` reads them."]
    return []
