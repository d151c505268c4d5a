"""Network inputs that describe heterogeneous transmission: durations, layers, groups, and each node's onset."""

import numpy as np

from hermes_pl.data.model_data import ModelData
from hermes_pl.model.durations import get_survival_offset

DISEASE_FEATURE_COUNT = 21  # These follow the base node features, and are all 0 under homogeneous transmission.


def apply_layer_rates(data: ModelData, parameters: np.ndarray) -> ModelData:
    """Return `data.proposal_view` with each edge weight multiplied by the relative rate of its layer.

    If any layer's rate is unknown (NaN), the rates are chosen so that all layers contribute equally to transmission.
    """
    transmission = data.transmission
    if not transmission or len(transmission.rate_rows) == 1:
        return data.proposal_view
    rates = parameters[transmission.rate_rows]
    rates = 1 / transmission.layer_fractions.clip(1e-6) if np.isnan(rates).any() else rates
    relative_rates = (rates / (rates @ transmission.layer_fractions)).astype(np.float32)
    incoming, outgoing = (
        edges._replace(weight=edges.weight * relative_rates[edges.layer]) for edges in (data.incoming, data.outgoing)
    )
    return data.proposal_view._replace(incoming=incoming, outgoing=outgoing)


def compute_disease_features(data: ModelData, parameters: np.ndarray) -> np.ndarray:
    """Return the (DISEASE_FEATURE_COUNT, node) features, without the sink. Requires heterogeneous transmission."""
    transmission = data.transmission
    node_count = data.size - 1
    never = data.end + 1
    earliest, latest = (side.map(lambda bound: bound[:node_count].astype(np.float32)) for side in data.bounds)
    latent_mean, latent_std = _compute_duration_moments(transmission.latent, data)
    period_mean, period_std = _compute_duration_moments(transmission.period, data)
    onset_midpoint = (earliest.infectious_from + latest.infectious_from) / 2

    def normalize_time(time: np.ndarray, event: int) -> np.ndarray:
        """Scale `time` so that the bounds of `event` map to -1 and 1, and clip it to [-2, 2]."""
        return (2 * (time - earliest[event]) / (latest[event] - earliest[event]).clip(1) - 1).clip(-2, 2)

    member_values = np.stack([np.ones(node_count), latest.infection < never, onset_midpoint / never])
    values = [
        # The model's structure.
        1,
        earliest.is_latent,
        len(transmission.period) > 0,
        transmission.is_open,
        transmission.dispersion_row >= 0,
        len(transmission.basis) > 0,
        np.log(len(transmission.rate_rows)),
        *(np.log1p(moment) / 2 for moment in (latent_mean, latent_std, period_mean, period_std)),
        # The bounds on the onset of infectiousness.
        earliest.infectious_from / never,
        latest.infectious_from / never,
        earliest.infectious_from == never,
        np.log1p(latest.infectious_from - earliest.infectious_from),
        # The infection and recovery times that the onset and the mean durations imply.
        normalize_time(onset_midpoint - latent_mean, 0),
        normalize_time(onset_midpoint + period_mean, 1),
        *_compute_group_features(data, parameters, member_values),
    ]
    return np.array([np.broadcast_to(value, node_count) for value in values], np.float32)


def _compute_duration_moments(log_duration_table: np.ndarray, data: ModelData) -> tuple[float, float]:
    """Return the mean and standard deviation, in steps, of a duration truncated at the time horizon."""
    survival = np.exp(log_duration_table[get_survival_offset(data) + 1 :])
    mean = float(survival.sum())
    return mean, float(np.sqrt(max(survival @ (2 * np.arange(len(survival)) + 1) - mean**2, 0)))


def _compute_group_features(data: ModelData, parameters: np.ndarray, member_values: np.ndarray) -> list[np.ndarray]:
    """Return (node,) features, each averaged over the large groups that the node belongs to.

    The features are the group's log size, its log total hazard (0 if the rate is unknown), and its mean of each row of
    `member_values[1:]`. `member_values` has the shape (row, node), and its first row must be all ones.
    """
    memberships = data.transmission.memberships
    node_count = data.size - 1
    member_node = np.repeat(np.arange(data.size), np.diff(memberships.offsets))
    group_counts = np.diff(memberships.offsets)[:node_count]
    group_size, *group_totals = (
        np.bincount(memberships.group, row[member_node])[memberships.group] for row in member_values
    )
    rate = (
        np.nan_to_num(parameters[data.transmission.rate_rows])[memberships.layer[memberships.group]]
        * memberships.weight
    )
    membership_features = [
        np.log1p(group_size) / 4,
        np.log1p(group_size * rate),
        *(total / group_size for total in group_totals),
    ]
    return [np.bincount(member_node, feature, node_count) / group_counts.clip(1) for feature in membership_features]
