"""The account of a reading, in sentences for the terminal."""

from typing import Any

import pandas as pd

from hermes_pl.io.observations.evidence import PlacedFacts
from hermes_pl.io.tables.table import counted
from hermes_pl.io.times.parsing import show
from hermes_pl.options import InputOptions


def describe(account: dict[str, Any], outbreak: PlacedFacts, isolated: str, options: InputOptions) -> list[str]:
    """`isolated` holds examples of the nodes that are not in the graph."""
    clock = outbreak.clock.output_clock
    traits = ["directed" if account["directed"] else "undirected", *filter(account.get, ("weighted", "timed"))]
    first, last, is_plain = clock.label(0), clock.label(clock.end), clock.step in (1, pd.Timedelta(days=1))
    span = (
        f"from {first} to {last}" if is_plain else f"in steps of {show(clock.step)} that begin from {first} to {last}"
    )
    notes = [
        f"Read {counted(account['nodes'], 'node')}, {counted(account['edges'], 'edge')} ({', '.join(traits)}) and "
        f"{counted(account['observations'], 'observation')}, {span}."
    ]
    if clock.dated and clock.step == pd.Timedelta(weeks=1):
        notes.append(f"A step holds the days from {clock.start:%A} to {clock.start + pd.Timedelta(days=6):%A}.")
    if outbreak.clock.substeps > 1:
        notes.append(f"The sampler and the report use steps of {show(outbreak.clock.step)}, and the tables use yours.")
    unlisted = "no case" if options.population == "open" else options.unlisted or "unknown"
    heavy = account["weighted"] or account["timed"]
    for key, noun, sentence in (
        ("merged_rows", "row", "Merged {} of contacts that were repeated or listed both ways."),
        ("self_loops", "self-loop", "Dropped {}."),
        ("empty_rows", "row", "Skipped {} with an empty endpoint."),
        ("zero_weights", "contact", "Dropped {} of weight 0."),
        ("contacts_outside_span", "contact", "Dropped {} outside the span."),
        (
            "repeated_contacts",
            "timed contact",
            "Added {} to the forecast by repeating earlier ones; see `future_contacts`.",
        ),
        ("group_pairs", "pair", "Groups put {} in contact" + (", with weight 1 in every step." if heavy else ".")),
        ("nodes_not_in_graph", "observed node", "Added {} that the graph lacks: {isolated}."),
        ("unlisted_nodes", "unlisted node", f"Took {{}} as {unlisted}."),
        ("immune_nodes", "node", "Took {} recovered at the start as immune."),
        ("between_steps", "time", "Rounded {} down to the start of a step."),
    ):
        if account[key]:
            notes.append(sentence.format(counted(account[key], noun), isolated=isolated))
    if not account["tests"] and (options.sensitivity or options.specificity):
        notes.append("`sensitivity` and `specificity` are unused: no result is written positive or negative.")
    if len(account["layers"]) > 1:
        notes.append(f"Each layer has a rate of its own: {', '.join(map(repr, account['layers']))}.")
    if outbreak.is_line_list and options.incubation is None:
        notes.append("A node is infectious from the time it is `infected`. If those are onsets, give `incubation`.")
    return notes
