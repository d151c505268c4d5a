"""The overview table of a run on many outbreaks, with one row per outbreak's summary."""

from pathlib import Path
from typing import Any

from hermes_pl.errors import InputError
from hermes_pl.system.atomic import write_atomically

OVERVIEW_FILE_NAME = "outbreaks.csv"
INDEX = "outbreaks.html"
# Bytes near the start of each file that identify it as written by this package.
_FILE_SIGNATURES = {
    OVERVIEW_FILE_NAME: b"outbreak,nodes,ever_infected,",
    INDEX: b'name="generator" content="hermes_pl"',
}


def build_overview_row(label: Any, summary: dict[str, Any]) -> dict[str, Any]:
    """Flatten the `summary` of the outbreak `label` to one table row. Each interval becomes three columns."""
    row = {"outbreak": str(label), "nodes": summary["input"]["nodes"], "ever_infected": summary["ever_infected"]}
    row["infected_when_observed"] = summary.get("infected_when_observed")
    layers = summary.get("layers", {})
    layer_rates = {
        f"rate in {name}": entry for name, entry in layers.items() if len(layers) > 1 or not summary["infection_rate"]
    }
    for name, value in (summary | layer_rates).items():
        if isinstance(value, dict) and "mean" in value:
            row |= {name: value["mean"], f"{name}_low": value["low"], f"{name}_high": value["high"]}
    source = summary["likeliest_source"] or {"node": None, "probability": None}
    row |= {"likeliest_source": source["node"], "source_probability": source["probability"]}
    diagnostics = summary["diagnostics"]
    row |= {name: diagnostics[name] for name in ("chains_agree", "model_fits", "verdict")}
    return row | {"cut_short": diagnostics["cut_short"], "warnings": " ".join(diagnostics["warnings"].values())}


def validate_overview_directory(output_directory: Path) -> None:
    """Raise `InputError` if the overview table or the index page would overwrite a user's file."""
    for name, signature in _FILE_SIGNATURES.items():
        if (path := output_directory / name).exists():
            with path.open("rb") as file:
                if signature not in file.read(200):
                    raise InputError(
                        f"{path} was not written by hermes_pl, and would be replaced. Give another folder."
                    )


def write_overview(rows: list[dict[str, Any]], output_directory: Path) -> Path:
    """Write `rows` as CSV, with floats rounded to six significant digits, and return the file's path."""
    # Imported lazily so that `validate_overview_directory`, which runs at startup, does not wait for pandas to load.
    import pandas as pd

    from hermes_pl.results.tables import write_table

    table = pd.DataFrame(rows)
    float_columns = table.select_dtypes(float)
    with write_atomically(output_directory / OVERVIEW_FILE_NAME) as temporary_path:
        write_table(table.assign(**float_columns.map(lambda value: float(f"{value:.6g}"))), temporary_path, index=False)
    return output_directory / OVERVIEW_FILE_NAME
