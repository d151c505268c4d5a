"""Migration of archives from earlier format versions to the current one.

Migrations depend only on the stored arrays and import nothing from the package, so code changes cannot affect them.
"""

import json
from typing import Any

import numpy as np

Arrays = dict[str, Any]


def migrate_archive(arrays: Arrays, version: int) -> Arrays:
    """Return `arrays`, which were stored in format `version`, converted to the current format."""
    for migrate in (_migrate_1_to_2, _migrate_2_to_3, _migrate_3_to_4, _migrate_4_to_5)[version - 1 :]:
        arrays = migrate(arrays)
    return arrays


def _migrate_4_to_5(old: Arrays) -> Arrays:
    """Add empty source weights and time weights."""
    return old | {"source_weight": np.zeros(0), "log_time_weights": np.zeros(0)}


def _migrate_3_to_4(old: Arrays) -> Arrays:
    """Add a `hub_times` trace of zeros."""
    return old | {"traces/hub_times": np.zeros_like(old["traces/log_probability"])}


def _migrate_2_to_3(old: Arrays) -> Arrays:
    """Add defaults for layers, groups, the disease model and per-case infectivity."""
    header = json.loads(old["header"].tobytes()) | {"layers": ["contacts"], "disease": {}}
    new = dict.fromkeys(("contacts/layer", "groups/group", "groups/node", "groups/layer"), np.zeros(0)) | {
        "header": np.frombuffer(json.dumps(header).encode(), np.uint8),
        "transmissions/layer": np.where(old["transmissions/infector"] < 0, -1, 0),
        "drawn_infectivity": np.zeros((len(old["draws/infection"]), 0)),
    }
    return old | new


def _migrate_1_to_2(old: Arrays) -> Arrays:
    """Rename the keys from "prefix.name" to "prefix/name", and split the packed arrays into one per quantity."""
    parameters = ("infection_rate", "recovery_rate", "background_rate", "sources")
    header = json.loads(old["header"].tobytes())
    weight = old["contacts.weight"]
    trace = old["posterior.trace"]
    header["given"] = {
        name: rate for name, rate in zip(parameters, header.pop("rates"), strict=True) if rate is not None
    }
    new = {
        "header": np.frombuffer(json.dumps(header).encode(), np.uint8),
        "immune": old["immune"],
        "onward_infections": old["transmissions.onward"],
        "weight_unit": weight.mean() if len(weight) else 1.0,
        "traced_iterations": old["posterior.trace_steps"],
        "watched_infections": trace[..., 18:],
        "run/iterations": old["posterior.steps"],
    }
    for prefix, names in {
        "contacts": "source target weight step directed",
        "tests": "node time log_ratio",
        "draws": "infection recovery",
        "history": "infection recovery",
        "transmissions": "infector infectee probability in_history",
    }.items():
        new |= {f"{prefix}/{name}": old[f"{prefix}.{name}"] for name in names.split()}
    new |= {f"run/{name}": old[f"posterior.{name}"] for name in ("chains", "warm_up", "cut_short")}
    for column, name in enumerate(parameters):
        new[f"drawn_hazards/{name}"] = old["draws.hazards"][:, column]
        new[f"fixed_hazards/{name}"] = old["posterior.fixed"][column]
    trace_indices = dict(
        zip(parameters, (14, 15, 16, 3), strict=True), which_sources=10, time_infected=9, log_probability=8
    )
    new |= {f"traces/{name}": trace[..., trace_index] for name, trace_index in trace_indices.items()}
    for move_code, move in ((4, "hub_shift"), (2, "whole_history")):
        if (move_mask := old["posterior.acceptance"][:, 0] == move_code).any():
            new[f"moves/{move}/acceptance"] = old["posterior.acceptance"][move_mask, 1:]

    # Format 1 stored the marginal sums node by node, ending with the sink. Each node has three segments: its possible
    # infection times, its possible recovery times, and one background sum.
    is_possibly_infected = old["windows.infection_min"] <= header["clock"]["end"]
    segment_lengths = []
    for event in ("infection", "recovery"):
        earliest = old[f"windows.{event}_min"]
        latest = old[f"windows.{event}_max"]
        new[f"earliest/{event}"] = earliest
        new[f"latest/{event}"] = latest
        segment_lengths.append(np.append((latest - earliest)[is_possibly_infected], 0) + 1)
    segment_lengths.append(np.ones_like(segment_lengths[0]))
    segment_indices = np.repeat(
        np.tile(np.arange(3, dtype=np.int8), len(segment_lengths[0])), np.column_stack(segment_lengths).ravel()
    )
    for index, name in enumerate(("time_sums/infection", "time_sums/recovery", "background_sums")):
        new[name] = old["posterior.sums"][segment_indices == index]
    return new
