"""Serialization of a complete result to one .npz file of the arrays in `schema.py`, without pickling."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from hermes_pl.data import Contacts, Disease, EventTimeBounds, Evidence, Groups, History, Problem, Tests
from hermes_pl.data.model_data import ModelData
from hermes_pl.data.time_weights import TimeWeights
from hermes_pl.io import Clock, Reading
from hermes_pl.io.tables.labels import PLAIN_LABEL_TYPES
from hermes_pl.mcmc.chains.marginals import MarginalOffsets
from hermes_pl.mcmc.posterior import Draws, Posterior, Traces
from hermes_pl.model.build import build_model_data
from hermes_pl.model.parameters import BASE_PARAMETER_COUNT, BASE_PARAMETER_NAMES, list_parameters
from hermes_pl.model.progression import EVENTS
from hermes_pl.model.statistics import TRACED_STATISTICS
from hermes_pl.results.migrations import migrate_archive
from hermes_pl.results.result import Result
from hermes_pl.results.schema import validate_arrays
from hermes_pl.results.transmissions import Transmissions

Arrays = dict[str, Any]


def write_archive(result: Result, path: Path) -> None:
    """Write `result` to the .npz file at `path`.

    The typical history and the transmissions are stored although they can be recomputed, so that they do not depend
    on the release that loads them.
    """
    transmissions = result.indexed_transmissions
    arrays = {
        **_serialize_reading(result.reading),
        **_serialize_posterior(result.posterior, result.data),
        **_build_entries("history", EVENTS, result.typical_history),
        "transmissions/infector": transmissions.infector,
        "transmissions/infectee": transmissions.infectee,
        "transmissions/probability": transmissions.probability,
        "transmissions/in_history": transmissions.in_history,
        "transmissions/layer": transmissions.layer,
        "onward_infections": transmissions.onward,
        "log_time_weights": result.data.weights.log_values,
    }
    np.savez(path, allow_pickle=False, **validate_arrays(arrays))


def read_archive[R: Result](result_class: type[R], path: Path, summary: dict[str, Any]) -> R:
    """Load the archive at `path` as a `result_class`, migrating it from `summary["format_version"]` if necessary."""
    with np.load(path, allow_pickle=False) as file:
        stored_arrays = {name: file[name] for name in file.files if not name.endswith(".json")}
    arrays = validate_arrays(migrate_archive(stored_arrays, summary["format_version"]))
    reading = _deserialize_reading(arrays, summary["input"])
    posterior = _deserialize_posterior(arrays, reading.problem)
    data = build_model_data(reading.problem)
    if (
        len(arrays["background_sums"]) != data.size
        or len(posterior.sums) != MarginalOffsets.from_bounds(data.bounds).size
    ):
        raise ValueError("the lengths of time_sums and background_sums do not match the event time bounds")
    if len(arrays["log_time_weights"]):
        weights = TimeWeights.uniform(data.bounds)
        weights.log_values[:] = arrays["log_time_weights"]
        data = data._replace(weights=weights)
    result = result_class(reading, data, posterior, summary["settings"], summary["seconds"])
    # These assignments fill cached properties, so the stored values are not recomputed.
    result.summary = summary
    result.typical_history = _deserialize_history(arrays, "history")
    result.indexed_transmissions = Transmissions(
        infector=arrays["transmissions/infector"],
        infectee=arrays["transmissions/infectee"],
        probability=arrays["transmissions/probability"],
        in_history=arrays["transmissions/in_history"],
        layer=arrays["transmissions/layer"],
        onward=arrays["onward_infections"],
    )
    return result


def _build_entries(prefix: str, names: Iterable[str], values: Iterable[Any]) -> Arrays:
    """Return `values` under the keys "prefix/name". Surplus names, such as events that a model lacks, are ignored."""
    return {f"{prefix}/{name}": value for name, value in zip(names, values, strict=False)}


def _deserialize_history(arrays: Arrays, prefix: str) -> History:
    return History.of(*(arrays[f"{prefix}/{event}"] for event in EVENTS if f"{prefix}/{event}" in arrays))


def _serialize_reading(reading: Reading) -> Arrays:
    """Return the archive entries of the parsed input: a JSON header, the contacts and the evidence."""
    contacts = reading.problem.contacts
    evidence = reading.problem.evidence
    labels = reading.labels
    header = {
        "labels": (
            labels.tolist() if str(labels.dtype) in PLAIN_LABEL_TYPES else _encode_json([*map(_encode_label, labels)])
        ),
        "label_type": str(labels.dtype),
        "clock": _encode_json(reading.clock.to_dict()),
        "given": _encode_json(dict(reading.problem.given)),
        "layers": contacts.layers,
        "disease": _encode_json(reading.problem.disease.get_non_default_fields()),
    }
    return {
        "header": np.frombuffer(msgspec.json.encode(header), np.uint8),
        "contacts/source": contacts.source,
        "contacts/target": contacts.target,
        "contacts/weight": contacts.weight,
        "contacts/step": contacts.step,
        "contacts/directed": contacts.directed,
        "contacts/layer": contacts.layer,
        **_build_entries("groups", ("group", "node", "layer"), contacts.groups),
        "weight_unit": reading.problem.weight_unit,
        **_build_entries("earliest", EVENTS, evidence.bounds.earliest),
        **_build_entries("latest", EVENTS, evidence.bounds.latest),
        "immune": evidence.immune,
        "source_weight": [] if evidence.source_weight is None else evidence.source_weight,
        "tests/node": evidence.tests.node,
        "tests/time": evidence.tests.time,
        "tests/log_ratio": evidence.tests.log_ratio,
    }


def _deserialize_reading(arrays: Arrays, input_summary: dict[str, Any]) -> Reading:
    """Rebuild the parsed input from the archive's `arrays` and the summary's "input" entry."""
    header = json.loads(arrays["header"].tobytes())
    stored_labels = header["labels"]
    label_dtype = header["label_type"]
    labels = pd.Index(
        stored_labels if label_dtype in PLAIN_LABEL_TYPES else [*map(_decode_label, stored_labels)],
        label_dtype,
        tupleize_cols=False,
    )
    clock = Clock.from_dict(header["clock"])
    input_summary = dict(input_summary)  # Copied because "notes" is popped below.
    contacts = Contacts(
        nodes=len(labels),
        source=arrays["contacts/source"],
        target=arrays["contacts/target"],
        weight=arrays["contacts/weight"],
        step=arrays["contacts/step"],
        directed=arrays["contacts/directed"].item(),
        layers=tuple(header["layers"]),
        layer=arrays["contacts/layer"],
        groups=Groups(arrays["groups/group"], arrays["groups/node"], arrays["groups/layer"]),
    )
    tests = Tests(node=arrays["tests/node"], time=arrays["tests/time"], log_ratio=arrays["tests/log_ratio"])
    bounds = EventTimeBounds(_deserialize_history(arrays, "earliest"), _deserialize_history(arrays, "latest"))
    source_weight = arrays["source_weight"] if len(arrays["source_weight"]) else None
    evidence = Evidence(bounds, tests, arrays["immune"], source_weight)
    problem = Problem(contacts, evidence, clock.end, header["given"], Disease.from_fields(header["disease"]))
    return Reading(problem, labels, clock, input_summary, input_summary.pop("notes"))


def _serialize_posterior(posterior: Posterior, data: ModelData) -> Arrays:
    *time_sums, background_sums = MarginalOffsets.from_bounds(data.bounds).split(posterior.sums, data.bounds)
    traces = posterior.traces
    parameter_keys = _list_parameter_keys(len(posterior.fixed))
    return {
        **_build_entries("time_sums", EVENTS, time_sums),
        "background_sums": background_sums,
        **_build_entries("draws", EVENTS, posterior.draws.history),
        **_build_entries("drawn_hazards", parameter_keys, posterior.draws.parameters.T),
        **_build_entries("fixed_hazards", parameter_keys, posterior.fixed),
        "drawn_infectivity": posterior.draws.infectivity,
        **_build_entries("traces", [*parameter_keys, *TRACED_STATISTICS], traces.quantities.values()),
        "traced_iterations": traces.iterations,
        "watched_infections": traces.watched,
        **_build_entries("moves", map("/".join, posterior.moves), posterior.moves.values()),
        "run/chains": posterior.chains,
        "run/iterations": posterior.iterations,
        "run/warm_up": posterior.warm_up,
        "run/cut_short": posterior.cut_short,
    }


def _list_parameter_keys(parameter_count: int) -> list[str]:
    """Return each parameter's archive key. Extra parameters are numbered, because their names may contain user text."""
    return [*BASE_PARAMETER_NAMES, *(f"further_{index}" for index in range(parameter_count - BASE_PARAMETER_COUNT))]


def _deserialize_posterior(arrays: Arrays, problem: Problem) -> Posterior:
    """Rebuild the posterior, converting parameters from the stored `weight_unit` to that of `problem`.

    A parameter in `BASE_PARAMETER_NAMES` that did not exist when the result was saved is fixed at 0.
    """
    parameters = list_parameters(problem)
    weight_unit_ratio = problem.weight_unit / arrays["weight_unit"].item()
    parameter_keys = _list_parameter_keys(len(parameters))

    def read_parameter_arrays(prefix: str) -> list[np.ndarray]:
        entries = {
            f"{prefix}/{key}": np.zeros_like(arrays[f"{prefix}/sources"]) for key in BASE_PARAMETER_NAMES
        } | arrays
        return [
            entries[f"{prefix}/{key}"] * parameter.get_unit(weight_unit_ratio)
            for key, parameter in zip(parameter_keys, parameters, strict=True)
        ]

    quantities = {
        parameter.name: values for parameter, values in zip(parameters, read_parameter_arrays("traces"), strict=True)
    }
    quantities |= {key: arrays[f"traces/{key}"] for key in TRACED_STATISTICS}
    moves = {tuple(key.split("/", 2)[1:]): rows for key, rows in arrays.items() if key.startswith("moves/")}
    return Posterior(
        sums=np.concatenate([*_deserialize_history(arrays, "time_sums"), arrays["background_sums"]]),
        draws=Draws(
            _deserialize_history(arrays, "draws"),
            np.column_stack(read_parameter_arrays("drawn_hazards")),
            arrays["drawn_infectivity"],
        ),
        traces=Traces(arrays["traced_iterations"], quantities, arrays["watched_infections"]),
        fixed=np.array(read_parameter_arrays("fixed_hazards")),
        moves={(move, key): rows for (move, key), rows in moves.items()},
        chains=arrays["run/chains"].item(),
        iterations=arrays["run/iterations"].item(),
        warm_up=arrays["run/warm_up"].item(),
        cut_short=arrays["run/cut_short"].item(),
    )


def _encode_json(value: Any) -> msgspec.Raw:
    """Encode `value` with `json`, which preserves infinities. msgspec is much faster, but writes them as null."""
    return msgspec.Raw(json.dumps(value, default=float))


def _encode_label(label: Any) -> Any:
    """Return a JSON-compatible form of a node label.

    Strings, numbers, timestamps and tuples of these round-trip. Any other object is stored as its `str`.
    """
    if isinstance(label, tuple):
        return [_encode_label(element) for element in label]
    if isinstance(label, pd.Timestamp):
        return {"timestamp": label.isoformat()}
    label = label.item() if isinstance(label, np.generic) else label
    return label if isinstance(label, str | int | float) else str(label)


def _decode_label(label: Any) -> Any:
    if isinstance(label, list):
        return tuple(map(_decode_label, label))
    return pd.Timestamp(label["timestamp"]) if isinstance(label, dict) else label
