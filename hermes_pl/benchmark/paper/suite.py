"""Running the chosen experiments, and writing their files."""

from collections.abc import Callable
from pathlib import Path

from hermes_pl.benchmark.datasets import load_dataset
from hermes_pl.benchmark.paper.experiments import BACKGROUND_NOTE, EXPERIMENTS
from hermes_pl.benchmark.paper.figures import save_figure
from hermes_pl.benchmark.paper.runs import Runs
from hermes_pl.benchmark.paper.settings import Settings
from hermes_pl.benchmark.paper.tables import Row, Table


def run_suite(
    plan: dict[str, list[str]], settings: Settings, out: Path, device: str, show: Callable[[str], None]
) -> None:
    """Writes NAME.csv, NAME.md and NAME.png for each experiment of `plan`, and keeps finished work in `out/kept`."""
    # Every set is loaded first, so that a failed download does not come to light many minutes in.
    cases = {name: load_dataset(name) for name in sorted({name for names in plan.values() for name in names})}
    runs = Runs(settings, out / "kept", device)
    for name, datasets in plan.items():
        experiment = EXPERIMENTS[name]
        rows: list[Row] = []
        for dataset in datasets:
            show(f"{name}: {dataset}")
            rows += experiment.rows(runs, dataset, cases[dataset])
        caption = experiment.caption
        if any(row.note == BACKGROUND_NOTE for row in rows):
            caption += (
                f' Rows noted "{BACKGROUND_NOTE}" have infections that no contact explains, which the strict model '
                f"refuses, so there the paper method has a background rate of {settings.background_rate}."
            )
        table = Table(experiment.title, caption, experiment.varied, rows)
        table.save(out / name)
        save_figure(table, out / f"{name}.png")
        show(f"\n{table.markdown()}")
    show(f"Saved to {out}")
