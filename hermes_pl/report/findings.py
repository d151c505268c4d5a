"""What the report leads with, which depends on the evidence."""

import numpy as np

from hermes_pl.report.names import shortened
from hermes_pl.results.result import Result

FEW_SOURCES = 2.5  # expected


def lead(result: Result) -> tuple[str, str]:
    """The figure that comes first, and what it shows in a sentence or two."""
    sources = result.estimates.source[:-1]
    if result.reading.account.get("line_list") and result.indexed_transmissions.onward.any():
        return "forest", _on_infectors(result)
    if 0 < sources.sum() < FEW_SOURCES:
        ranked = np.sort(sources)[::-1]
        rivals = int(np.searchsorted(np.cumsum(ranked), 0.9 * ranked.sum())) + 1
        name = _name(result, int(sources.argmax()))
        others = f" It takes {rivals:,} candidates to hold 90% of the probability." * (rivals > 1)
        return "sources", f"The likeliest origin is {name}, with a probability of {ranked[0]:.0%}.{others}"
    counts, spans = result.step_curves["new_infections"].to_numpy(), result.spans
    return "curve", f"New infections are highest at {spans.at(int(counts.argmax()))}." if counts.any() else ""


def _name(result: Result, node: int) -> str:
    return shortened(result.labels[result.data.node_indices[node]])


def _on_infectors(result: Result) -> str:
    links, spans = result.indexed_transmissions, result.spans
    cases = result.estimates.rounded.infection <= spans.observed
    by_contact = np.flatnonzero(links.infector >= 0)
    pairs = links.infector[by_contact].astype(np.int64) * result.data.size + links.infectee[by_contact]
    pairs, pair = np.unique(pairs, return_inverse=True)
    traced = cases[pairs[np.bincount(pair, links.probability[by_contact]) > 0.5] % result.data.size].sum()
    top = int(links.onward.argmax())
    return (
        f"For {traced:,} of the {cases.sum():,} cases, one infector is more likely than not. The largest spreader is "
        f"{_name(result, top)}, {spans.counting(f'with an expected {links.onward[top]:.1f} infections')}."
    )
