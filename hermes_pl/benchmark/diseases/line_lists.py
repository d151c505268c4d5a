"""Line lists as users give them: Hagelloch's measles, towns under right and wrong diseases, and one vast group."""

import io
import itertools
import time
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from hermes_pl.api import reconstruct
from hermes_pl.benchmark.datasets import download
from hermes_pl.benchmark.parts import Rows
from hermes_pl.errors import InputError
from hermes_pl.synthetic.cases import Case, simulate
from hermes_pl.synthetic.scores import infector_accuracy

URL = "https://raw.githubusercontent.com/reconverse/outbreaks/3e0ad8fd1317a44760dfdc2d7370e178f3438f36/data"
MEASLES, CHECKSUM = "measles_hagelloch_1861", "96bee14f621ce18c490e0c4c9f8b6c00c6f3e55c31105e3bcb868adddebaee04"
"""Collected by Pfeilsticker (1863), with the infectors that Oesterle (1992) attributed."""

SEEDS, TOWNS = 10, 12
TOWN: dict[str, Any] = {
    "nodes": 1200,
    "end": 80,
    "sources": 2,
    "group_sizes": {"household": 4, "class": 25},
    "infection_rate": {"household": 0.12, "class": 0.012},
    "incubation": "gamma:6,2",
    "infectious_period": "gamma:4,1.5",
}
DISEASES: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    "the right disease": ({}, {}),
    "the right disease, with superspreading": ({"dispersion": 0.3}, {}),
    "onsets taken as infections": ({}, {"incubation": 0}),
    "an incubation period a third as long": ({}, {"incubation": "gamma:2,1"}),
    "an incubation period twice as long": ({}, {"incubation": "gamma:12,2"}),
    "an infectious period three times as long": ({}, {"infectious_period": "gamma:12,2"}),
    "a closure, with no trend allowed": ({"rate_ratios": {45: 0.3}}, {"trend": False}),
}
"""How the towns differ from `TOWN`, and what the reconstruction is told."""


def hagelloch(device: str) -> Rows:
    """At the defaults, with each of ten seeds. The time is to the verdict."""
    try:
        import rdata
    except ImportError:
        raise InputError("Reading the line list needs rdata: pip install rdata") from None
    content = download(f"{URL}/{MEASLES}.RData", f"outbreaks/{MEASLES}.RData", CHECKSUM)
    with warnings.catch_warnings(action="ignore"):  # that it does not know R's dates
        table = rdata.read_rda(io.BytesIO(content))[MEASLES]
    people = pd.DataFrame({"id": table.case_ID.astype(int), "onset": pd.to_datetime(table.date_of_prodrome, unit="D")})
    people = people.assign(household=table.family_ID, school=table["class"].astype(object).replace("0", None))
    infectors = table.set_index(people.id).infector.dropna().astype(int)
    options = {"groups": ["household", "school"], "incubation": "gamma:10,2", "population": "closed", "device": "cpu"}
    runs = []
    for seed in [0, *range(SEEDS)]:  # the first loads the kernels
        began = time.process_time()
        result = reconstruct(None, people, seed=seed, **options)
        agree, seconds = result.summary["diagnostics"]["chains_agree"], time.process_time() - began
        links = result.transmissions.groupby(["infector", "infectee"], as_index=False).probability.sum()
        runs.append((seconds, agree, infector_accuracy(infectors, links[links.infectee.isin(infectors.index)])))
    seconds, agree, right = np.transpose(runs[1:])
    yield "CPU time, the median", float(np.median(seconds)), "s"
    yield "CPU time, the longest", seconds.max(), "s"
    yield "the chains agree", 100 * agree.mean(), "%"
    yield "the likeliest infector is the attributed one", 100 * right.mean(), "%"


def towns(count: int, least: int = 150, **twist: Any) -> Iterator[Case]:
    cases = (simulate(seed=seed, **TOWN | twist) for seed in itertools.count())
    return itertools.islice((case for case in cases if case.truth.onset.count() >= least), count)


def alarms(device: str) -> Rows:
    """How often the verdict says that the model does not fit, or warns."""
    for name, (twist, told) in DISEASES.items():
        found = []
        for case in towns(TOWNS, **twist):
            options = {"groups": list(case.groups), "incubation": TOWN["incubation"], "observed_until": case.end} | told
            diagnostics = reconstruct(None, case.line_list, chains=16, steps=400, **options).summary["diagnostics"]
            found.append(
                (not diagnostics["model_fits"], not diagnostics["model_fits"] or bool(diagnostics["warnings"]))
            )
        misfit, either = 100 * np.mean(found, axis=0)
        yield f"{name}: misfit", misfit, "%"
        yield f"{name}: or a warning", either, "%"


def groups(device: str) -> Rows:
    """One group, seen twice in ten steps, for 200 iterations."""
    for size in (200, 5000, 50_000, 500_000):  # the first loads the kernels
        case = simulate(
            nodes=size, group_sizes={"town": size}, model="si", infection_rate=0.5 / size, sources=size // 100
        )
        snapshots, began = case.snapshots, time.process_time()
        result = reconstruct(None, snapshots, steps=200, **case.keywords)
        rows = len(result.transmissions)
        if size > 200:
            yield f"{size:,} members: CPU time", time.process_time() - began, "s"
            yield f"{size:,} members: transmissions", rows / size, "rows a member"
