"""Where `infer` and `train` take their outbreak from."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hermes_pl.errors import InputError

if TYPE_CHECKING:
    from hermes_pl.synthetic.cases import Case


def known_case(graph: str | None, observations: str | None, dataset: str | None) -> Case | None:
    """A benchmark set or the built-in outbreak; None if the user gave files, which must exist."""
    if dataset and (graph or observations):
        raise InputError("Give either --dataset, or --graph and --observations.")
    if graph and not observations:
        raise InputError("--graph needs --observations: what was seen of the outbreak.")
    for path in (graph, observations):
        if path and not Path(path).expanduser().exists():
            raise InputError(f"There is no file {path}.")
    if observations:
        return None
    if dataset:
        from hermes_pl.benchmark.datasets import load_dataset

        return load_dataset(dataset)
    from hermes_pl.synthetic.cases import simulate

    return simulate()


def inputs(case: Case | None, graph: Any, observations: Any, keywords: dict[str, Any]) -> dict[str, Any]:
    if case is None:
        return {"graph": graph, "observations": observations, **keywords}
    return {"graph": case.edges, "observations": case.snapshots, **case.keywords, **keywords}


def find_own_modules(network: Any) -> None:
    """A user's network may be in the working folder, which a console script does not import from."""
    if network is not None and "" not in sys.path:
        sys.path.append("")
