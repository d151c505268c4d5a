"""Encoding of the user's node features: numeric columns are standardized, and categorical ones are one-hot encoded."""

from typing import Any

import numpy as np
import pandas as pd

from hermes_pl.errors import InputError

MAX_LEVEL_COUNT = 32  # Per categorical column. All rarer levels are encoded as zeros.
MAX_Z_SCORE = 5.0  # In standard deviations. Clipping keeps one outlier from dominating a node's weights.
MAX_UNSCALED_COLUMN_COUNT = 16  # A table with more columns is scaled down, so that it cannot dominate other inputs.

FeatureEncoding = dict[str, dict[str, Any]]
"""By column name: `mean`, `scale` and `gaps` (whether values were missing) if numeric, or `levels` if categorical."""


def fit_encoding(table: pd.DataFrame) -> FeatureEncoding:
    """Return the encoding of `table`. Floating-point columns are numeric, and all others are categorical."""
    encoding: FeatureEncoding = {}
    for name, column in table.items():
        if column.dtype.kind == "f":
            observed = column.dropna()
            mean = float(observed.mean()) if len(observed) else 0.0
            std = float(observed.std(ddof=0)) if len(observed) else 0.0
            encoding[str(name)] = {"mean": mean, "scale": std or 1.0, "gaps": len(observed) < len(column)}
        else:
            encoding[str(name)] = {"levels": column.value_counts().index[:MAX_LEVEL_COUNT].tolist()}
    return encoding


def get_encoded_width(encoding: FeatureEncoding) -> int:
    """Return the number of columns that `encode_features` produces."""
    return sum(len(spec["levels"]) if "levels" in spec else 1 + spec["gaps"] for spec in encoding.values())


def encode_features(table: pd.DataFrame, encoding: FeatureEncoding) -> np.ndarray:
    """Return `table` as a (row, `get_encoded_width(encoding)`) float32 array.

    A missing number is imputed with the mean, and flagged in an indicator column if the encoding has `gaps`.
    """
    columns = [np.zeros((len(table), 0))]
    for name, spec in encoding.items():
        if name not in table or ("levels" not in spec and table[name].dtype.kind != "f"):
            expected_type = "categorical" if "levels" in spec else "numeric"
            raise InputError(
                f"The checkpoint was trained with the {expected_type} column {name!r}. Give it in `node_features`."
            )
        values = table[name].to_numpy()
        if "levels" in spec:
            columns.append(values[:, None] == np.array(spec["levels"], object))
        else:
            columns.append(np.nan_to_num((values - spec["mean"]) / spec["scale"]).clip(-MAX_Z_SCORE, MAX_Z_SCORE))
            columns += [np.isnan(values)] if spec["gaps"] else []
    scale = min(1, (MAX_UNSCALED_COLUMN_COUNT / max(len(encoding), 1)) ** 0.5)
    return np.column_stack(columns).astype(np.float32) * scale
