import math

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import hermes_pl
from hermes_pl import InputError, evaluate
from hermes_pl.commands import main
from hermes_pl.synthetic.scores import source_scores

TRUTH = pd.DataFrame({"node": list("abcd"), "infected": [0, 1, 3, None], "infector": [None, "a", "b", None]})
GUESS = pd.DataFrame({"node": list("dcba"), "infected": [None, 2.8, 0, 0], "infector": [None, "b", "c", None]})


def test_any_table_of_predictions_is_scored():
    expected = {"f1": (16 / 17 + 14 / 15) / 2, "nrmse": math.sqrt(1 / 4) / 4}
    expected |= {"source_auc": 2.5 / 3, "source_precision": 0.5, "infector_accuracy": 0.5}
    assert evaluate(GUESS, TRUTH) == pytest.approx(expected)


def test_a_subset_needs_no_other_rows():
    found = evaluate(GUESS[1:3], TRUTH, nodes=["b", "c"], end=4)
    assert found["nrmse"] == pytest.approx(math.sqrt(1 / 2) / 5) and "source_auc" not in found
    with pytest.raises(InputError, match="lacks 2 of 4 nodes"):
        evaluate(GUESS[1:3], TRUTH)


def test_dates_take_a_start_and_a_step():
    truth, guess = (
        t.assign(infected=pd.Timestamp("2024-03-01") + pd.to_timedelta(7 * t.infected.round(), "D"))
        for t in (TRUTH, GUESS)
    )
    assert evaluate(guess, truth, start="first", step="1W") == evaluate(GUESS, TRUTH)


def test_a_result_and_its_own_table_score_the_same(case, result, tmp_path, capsys):
    case.save(tmp_path)
    result.save(tmp_path / "run", report=False)
    (tmp_path / "some.txt").write_text("\n".join(map(str, range(100))))
    own = evaluate(result, case, nodes=range(100))
    assert own != evaluate(result, case) and own["source_auc"] > 0.8
    table = evaluate(tmp_path / "run/nodes.csv", case, nodes=tmp_path / "some.txt")
    assert table == pytest.approx({name: own[name] for name in table}, abs=1e-3) and len(table) == 4
    given = ["--truth", tmp_path / "truth.csv", "--nodes", tmp_path / "some.txt", "--result", tmp_path / "run"]
    assert main(["evaluate", *map(str, given)]) == 0 and f"AUC {own['source_auc']:.4f}" in capsys.readouterr().out
    with pytest.raises(InputError, match="Give both or neither"):
        evaluate(result.nodes.drop(columns="recovery_time"), case)


def test_a_results_likeliest_infectors_are_scored_with_ties_split():
    people = pd.DataFrame({"node": list("abcd"), "infected": [0, 0, 1, 2]})
    result = hermes_pl.reconstruct([("a", "c"), ("b", "c"), ("c", "d")], people, never="none", population="closed")
    truth = people.assign(infector=[None, None, "b", "c"])
    assert evaluate(result, truth)["infector_accuracy"] == pytest.approx(0.75)


def test_the_auc_is_the_rank_sum_statistic():
    rng = np.random.default_rng(0)
    is_source = rng.random(300) < 0.2
    score = rng.integers(5, size=300) + is_source
    expected = stats.mannwhitneyu(score[is_source], score[~is_source]).statistic / is_source.sum() / (~is_source).sum()
    assert source_scores(is_source, score)["source_auc"] == pytest.approx(expected)


@pytest.mark.parametrize("header", ["", "Node\n", "Scored nodes\n\nnode\n"])
def test_a_list_of_nodes_may_hold_names_with_spaces(tmp_path, header):
    truth = pd.DataFrame({"node": ["Ana Maria", "Ben", "Cai de la Cruz"], "infected": [1, 2, 3]})
    (tmp_path / "some.txt").write_text(f"{header}Ana Maria\nCai de la Cruz\n")
    found = evaluate(truth.assign(infected=[1, 0, 1]), truth, nodes=tmp_path / "some.txt")
    assert found["nrmse"] == pytest.approx(2**0.5 / 4)
