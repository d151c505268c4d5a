import csv

import numpy as np
import pandas as pd
import pytest

from hermes_pl.results.tables import ROWS_AT_ONCE, escape_formula, write_table

WORDS = ["=A1", " +1", "\u2003=1", "-2", "'x", "a,b", 'say "hi"', "李\n", "\tx", "plain", None]
NUMBERS = [0.0, 1.0, 0.1, -2.5, 1e-6, 1e-4, 0.1 + 0.2, 1e9 + 0.5, 1e16, np.inf, np.nan]


@pytest.mark.parametrize("rows", [0, 1, 50, ROWS_AT_ONCE + 7])
def test_a_table_is_written_as_the_csv_module_writes_it(rows, tmp_path):
    rng = np.random.default_rng(0)
    pools = {
        "flag": pd.array([True, False], bool),
        "state": pd.Categorical(["S", "=I", None], ["R", "S", "=I"]),
        "time": pd.array([-3, 0, 2**40, None], "Int64"),
        "=word": pd.array(WORDS, "str"),
        "number": np.array(NUMBERS),
        "single": np.array([0.1, 2], np.float32),
        "mixed, in part": pd.Series([(0, 1), "x", 2.5, None]).array,
    }
    columns = {name: pool[rng.integers(len(pool), size=rows)] for name, pool in pools.items()}
    table = pd.DataFrame(columns | {"chance": rng.random(rows) ** 4}).rename_axis("node")
    write_table(table, tmp_path / "ours.csv")

    def text(value):
        return "" if pd.isna(value) is True else escape_formula(value) if isinstance(value, str) else str(value)

    with (tmp_path / "theirs.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(map(text, row) for row in [["node", *table], *table.astype(object).itertuples()])
    assert (tmp_path / "ours.csv").read_bytes() == (tmp_path / "theirs.csv").read_bytes()


def test_only_estimates_are_rounded(tmp_path):
    write_table(pd.DataFrame({"label": [0.12345678], "chance": [0.12345678]}), tmp_path / "t.csv", False, ["chance"])
    assert (tmp_path / "t.csv").read_text().split() == ["label,chance", "0.12345678,0.123457"]
