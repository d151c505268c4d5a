"""The return type of `reconstruct`: a result with methods to save, load, plot and export it."""

import os
from functools import partial
from pathlib import Path
from typing import Any

from hermes_pl.results.result import Result
from hermes_pl.results.text import format_result


class Reconstruction(Result):
    """An outbreak's posterior, in the user's node labels and time units. A missing time means no event by `end`."""

    def save(self, folder: str | os.PathLike[str], report: bool = True, script: Path | None = None) -> Path:
        """Write the result's files, replacing any previous result, and return the directory that contains them.

        Args:
            folder: The output directory. An interrupted result does not replace a complete one, and is saved to the
                subdirectory `cut-short` instead.
            report: Whether to write the HTML report.
            script: The path returned by `report.write_script`, for reports that share one copy of Plotly.
        """
        from hermes_pl.report import page
        from hermes_pl.results.storage import save_result

        return save_result(self, Path(folder), partial(page, script=script) if report else None)

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> Reconstruction:
        """Load the result that `save_result` wrote to the directory `folder`."""
        from hermes_pl.results.storage import load_result

        return load_result(cls, Path(folder))

    def figure(self, name: str) -> Any:
        """Return the report's figure `name` as a Plotly figure, which can be shown, modified or saved."""
        from hermes_pl.report import figure

        return figure(self, name)

    def to_networkx(self, edges: str = "transmissions") -> Any:
        """Return a NetworkX graph with the columns of `nodes` as node attributes.

        `edges` selects the "transmissions", the "forest" of transmissions in `history`, or the "contacts".
        """
        from hermes_pl.results.exports import to_networkx

        return to_networkx(self, edges)

    def to_graphml(self, path: str | os.PathLike[str], edges: str = "transmissions") -> None:
        """Write the graph of `to_networkx(edges)` to `path` as GraphML, for Gephi or Cytoscape."""
        from hermes_pl.results.exports import write_graphml

        write_graphml(self.to_networkx(edges), Path(path))

    def to_arviz(self) -> Any:
        """Return the traces as an ArviZ DataTree. Requires ArviZ."""
        from hermes_pl.results.exports import to_arviz

        return to_arviz(self)

    def __str__(self) -> str:
        return format_result(self)

    def __repr__(self) -> str:
        return f"<Reconstruction of {len(self.labels):,} nodes over {self.data.end} steps>"
