"""The row layout of a chain's `statistics` array.

It holds the sufficient statistics of a history, on which its probability and each parameter's conditional distribution
depend, and the summaries that are traced for convergence diagnostics.
"""

import numpy as np

from hermes_pl.backends.compiler.jit import device_function
from hermes_pl.data.model_data import ModelData
from hermes_pl.model.parameters import BASE_PARAMETER_COUNT
from hermes_pl.model.state import is_heterogeneous

# Add a base parameter's row to either of these offsets.
EVENT_COUNTS = 0  # The number of its events.
EXPOSURES = BASE_PARAMETER_COUNT  # The time at risk of those events, or the number of failed trials.

TRACED_STATISTICS = ("which_sources", "time_infected", "log_probability", "hub_times")
"""The stored names of the rows from `FIRST_TRACED_ROW`. Each summarizes a history, so that chains can be compared."""

FIRST_TRACED_ROW = 2 * BASE_PARAMETER_COUNT
SOURCE_SET_PROJECTION = FIRST_TRACED_ROW  # The sum over the sources of a fixed random number per node.
TIME_INFECTED = FIRST_TRACED_ROW + 1  # The sum over the nodes of the time since infection.
LOG_PROBABILITY = FIRST_TRACED_ROW + 2

HUB_TIMES = FIRST_TRACED_ROW + 3
"""The sum of the hubs' event times, each weighted by the node's fixed random number and by its degree.

The degree is a factor because a hub that mixes slowly also determines the times of all its neighbors.
"""

BASE_ROW_COUNT = FIRST_TRACED_ROW + len(TRACED_STATISTICS)

HUB_DEGREE = 24
"""The minimum out-degree of a hub. With fewer edges, a node's offspring seldom constrain its times for long."""

PERIOD_COUNTS = BASE_ROW_COUNT
"""The offset of the counts of infectious periods, which exist only if the period's shape is inferred.

They are the completed periods by length, the censored periods by length, and then the periods that start at time 0.
"""


@device_function
def get_layer_counts_offset(data: ModelData) -> int:
    """Return the offset of the infection counts by layer. Rows from here on need heterogeneous transmission."""
    return BASE_ROW_COUNT + (2 * (data.end + 2) + 1) * (data.period_shape_row >= 0)


@device_function
def get_step_counts_offset(data: ModelData) -> int:
    """Return the offset of the counts of contact infections by step."""
    return get_layer_counts_offset(data) + len(data.transmission.rate_rows)


@device_function
def get_layer_exposures_offset(data: ModelData, layer: int) -> int:
    """Return the offset of a layer's exposures by step, which sum weight * infectivity * time at risk over contacts."""
    return get_step_counts_offset(data) + data.end + 1 + np.int64(layer) * data.end


def count_statistics_rows(data: ModelData) -> int:
    """Return the number of rows. Under heterogeneous transmission, the last are the workspace of the trend's update."""
    if not is_heterogeneous(data):
        return int(get_layer_counts_offset(data))
    spec = data.transmission
    layer_count = len(spec.rate_rows)
    coefficient_count = len(spec.basis)
    # The workspace has one value per step, 3 per layer, 5 per coefficient, and a square matrix over the coefficients.
    step_workspace_stop = int(get_layer_exposures_offset(data, layer_count + 1))
    return step_workspace_stop + 3 * layer_count + coefficient_count * (coefficient_count + 5)
