"""Steps come back in the user's units, and known histories line up with the labels."""

import json

import numpy as np
import pandas as pd
import pytest

from hermes_pl.errors import InputError
from hermes_pl.io import Clock
from hermes_pl.io.observations.truth import TimeTable


def read_truth(truth, labels, clock):
    return TimeTable.read(truth, "the truth").history(pd.Index(map(str, labels)), clock)


DAY = pd.Timedelta(days=1)
PARIS = "Europe/Paris"


@pytest.mark.parametrize(
    ("clock", "last", "kind"),
    [
        (Clock(3), 3, "Int64"),
        (Clock(3, -10, 5.0), 5, "Int64"),
        (Clock(3, 0, 0.1), 0.3, "Float64"),
        (Clock(3, pd.Timestamp("2024-02-27"), 2 * DAY), pd.Timestamp("2024-03-04"), "datetime64[us]"),
        (
            Clock(3, pd.Timestamp("2024-03-30", tz=PARIS), DAY),
            pd.Timestamp("2024-04-02", tz=PARIS),
            f"datetime64[us, {PARIS}]",
        ),
    ],
)
def test_times_and_steps_are_inverses(clock, last, kind):
    steps = np.arange(5, dtype=np.int16)
    restored = Clock.from_dict(json.loads(json.dumps(clock.to_dict())))
    times = restored.times(steps)
    assert restored == clock
    assert (times[3], str(times.dtype)) == (last, kind) and pd.isna(times[4])
    for given in (times, pd.Series(times).astype("str")):
        assert read_truth(pd.DataFrame({"node": steps, "infected": given}), steps, clock).infection.tolist() == [*steps]


def test_truth_is_aligned_to_the_labels(tmp_path):
    (tmp_path / "truth.csv").write_text("node,infected,recovered\n3,,\n1,10,14\n2,12,99\n4,,10\n8,10,\n")
    history = read_truth(tmp_path / "truth.csv", pd.Index([1, 2, 3, 4]), Clock(3, 10, 2))
    assert (history.infection.tolist(), history.recovery.tolist()) == ([0, 1, 4, 0], [2, 4, 4, 0])
    assert history.infection.dtype == np.int16


def test_truth_needs_no_recoveries():
    history = read_truth(pd.DataFrame({"node": [2, 1], "infected": [np.nan, 1]}), pd.Index(["1", "2"]), Clock(2))
    assert (history.infection.tolist(), history.recovery.tolist()) == ([1, 3], [3, 3])


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([("a", 1, 2)], "lacks 1 of 2 nodes, such as 'b'"),
        ([("a", 1, 2), ("b", 1, 2), ("a", 0, 2)], "'a' has a second row"),
        ([("a", 1, 2), ("b", 2, 1)], "'b' recovers before"),
    ],
)
def test_a_faulty_truth_is_refused(rows, message):
    with pytest.raises(InputError, match=message):
        read_truth(pd.DataFrame(rows, columns=["node", "infected", "recovered"]), pd.Index(["a", "b"]), Clock(3))
