"""The paper's two scores, from counts that add up over nodes and outbreaks, and those of sources and infectors."""

import numpy as np
import pandas as pd

from hermes_pl.data import History


def confusion(truth: History, estimate: History, end: int) -> np.ndarray:
    """Counts of (true state, estimated state) over every node and every time 0..end."""
    spans = [np.stack([0 * a, a, np.maximum(a, b), 0 * a + end + 1]).astype(np.int64) for a, b in (truth, estimate)]
    overlap = np.minimum(spans[0][1:, None], spans[1][None, 1:]) - np.maximum(spans[0][:-1, None], spans[1][None, :-1])
    return overlap.clip(0).reshape(3, 3, -1).sum(axis=2)


def macro_f1(counts: np.ndarray) -> float:
    """The mean F1 of the states that occur."""
    sizes = counts.sum(axis=0) + counts.sum(axis=1)
    return float(np.mean(2 * np.diag(counts)[sizes > 0] / sizes[sizes > 0]))


def squared_errors(truth: History, estimate: History, end: int, recovers: bool) -> np.ndarray:
    """The terms whose root mean is the NRMSE of Eq. 34. SI has no recovery times."""
    return ((np.array(truth, float) - np.array(estimate, float))[: 1 + recovers] / (end + 1)) ** 2


def scores(truth: History, estimate: History, end: int, recovers: bool) -> dict[str, float]:
    nrmse = float(np.sqrt(squared_errors(truth, estimate, end, recovers).mean()))
    return {"f1": macro_f1(confusion(truth, estimate, end)), "nrmse": nrmse}


def source_scores(is_source: np.ndarray, score: np.ndarray) -> dict[str, float]:
    """The AUC, and the share of sources among as many of the highest, with ties split. Empty unless some are not."""
    sources, others = int(is_source.sum()), int((~is_source).sum())
    if not sources or not others:
        return {}
    ordered = np.sort(score)
    below, not_above = (ordered.searchsorted(score[is_source], side) for side in ("left", "right"))  # type: ignore[call-overload]
    auc = (((below + not_above + 1) / 2).mean() - (sources + 1) / 2) / others
    chosen = ((not_above - others) / (not_above - below)).clip(0, 1)
    return {"source_auc": float(auc), "source_precision": float(chosen.mean())}


def infector_accuracy(infectors: pd.Series, links: pd.DataFrame) -> float:
    """How often an infectee's likeliest link is from its true infector. Ties are split."""
    best = links[links.probability == links.groupby("infectee").probability.transform("max")]
    right = best.infector.to_numpy(object) == infectors.reindex(best.infectee).to_numpy(object)
    return float(pd.Series(right).groupby(best.infectee.to_numpy()).mean().sum() / len(infectors))
