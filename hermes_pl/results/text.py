"""The plain-text summary of a result, for the terminal."""

import textwrap

from hermes_pl.results.headlines import build_headlines, escape_control_characters
from hermes_pl.results.result import Result

LINE_LENGTH = 100  # Characters.
MAX_LISTED_NODES = 5  # Per line of `NODE_LISTS`.
NODE_LISTS = (("likely sources", "source_probability", 0.005), ("by no contact", "background_probability", 0.5))
"""Lines that list nodes, as (title, column of `Result.nodes`, probability that a listed node must exceed)."""


def format_result(result: Result) -> str:
    """Return the input notes, key figures, most probable sources, diagnostics and run settings as wrapped text."""
    summary = result.summary
    items = build_headlines(result)
    settings = summary["settings"]
    diagnostics = summary["diagnostics"]
    title_width = max(len(item.title) for item in items)
    lines = [
        *result.reading.notes,
        "",
        *(f"{item.title:{title_width}} {item.value}  ({item.detail})" for item in items),
    ]
    for title, column, threshold in NODE_LISTS:
        probabilities = result.nodes[column]
        top_nodes = probabilities.iloc[probabilities.reset_index(drop=True).nlargest(MAX_LISTED_NODES).index]
        if len(top_nodes := top_nodes[top_nodes > threshold]):
            node_list = ", ".join(
                f"{escape_control_characters(label)} ({probability:.2f})" for label, probability in top_nodes.items()
            )
            lines.append(
                f"{title:{title_width}} {node_list if 'source' in column else result.spans.counting(node_list)}"
            )
    lines += ["", diagnostics["verdict"], *diagnostics["warnings"].values()]
    run_size = f"{settings['chains']} chains, {settings['steps']:,} iterations"
    lines.append(f"{run_size}, {summary['seconds']:.1f} s on {settings['device']}.")
    return "\n".join(textwrap.fill(line, LINE_LENGTH, subsequent_indent="  ") for line in lines)
