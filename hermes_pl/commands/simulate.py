"""`hermes-pl simulate`."""

import json
import shlex
from typing import Any

from hermes_pl.commands.parser import Parser
from hermes_pl.options import InputOptions, SimulationOptions


def add_arguments(parser: Parser) -> None:
    parser.add("out", str, "The folder for edges.csv, snapshots.csv, truth.csv and line_list.csv.", required=True)
    parser.add("graph", str | None, "Your own contacts, in place of a generated graph.")
    parser.add_fields(SimulationOptions)
    parser.add_fields(InputOptions, only=("directed", "columns", "contact_start", "contact_step", "encoding"))


def run(out: str, **keywords: Any) -> None:
    from hermes_pl.synthetic.cases import simulate

    case = simulate(**keywords)
    case.save(out)
    graph = {"graph": f"{out}/edges.csv"} if len(case.edges) or case.groups.empty else {}
    seen = f"{out}/{'line_list' if case.history.is_latent else 'snapshots'}.csv"
    until = {"observed_until": case.end} if case.history.is_latent else {}
    given = graph | {"observations": seen} | case.keywords | until | {"out": f"{out}/run"}
    flags = shlex.join(part for name, value in given.items() for part in (f"--{name}", _text(name, value)))
    print(
        f"{(case.history.infection <= case.end).sum():,} of {len(case.labels):,} nodes were infected. To reconstruct:"
    )
    print(f"hermes-pl infer {flags}")


def _text(name: str, value: Any) -> str:
    return ",".join(value) if name == "groups" else value if isinstance(value, str) else json.dumps(value)
