import numpy as np
import pandas as pd

from hermes_pl.io import read_graph
from hermes_pl.options import InputOptions


def test_a_large_file_of_words_reads_as_its_table(tmp_path):
    rng = np.random.default_rng(0)
    names = np.array([f"{stem}{k}" for stem in ("Zoë", "0", "a-rather-long-name-") for k in range(900)])
    table = pd.DataFrame(rng.choice(names, (60_000, 2)), columns=["source", "target"])
    table["weight"] = rng.integers(1, 9, len(table)) / 4
    text = table.to_csv(sep=";", decimal=",", index=False)
    (tmp_path / "edges.csv").write_text(f"Contacts\n{text}\n;;\n{text.splitlines()[0]}\n", encoding="utf-8")
    (found, labels), (expected, wanted) = (
        read_graph(each, InputOptions(), 3) for each in (tmp_path / "edges.csv", table)
    )
    assert len(text) > 1 << 20 and labels.equals(wanted)
    for name in ("source", "target", "weight"):
        np.testing.assert_array_equal(getattr(found, name), getattr(expected, name))
