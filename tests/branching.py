"""A continuous-time branching process in an open population, simulated independently of the package."""

import numpy as np
import pandas as pd

INCUBATION_MOMENTS = (6.0, 2.0)  # The mean and the standard std of a gamma distribution, in days.
PERIOD_MOMENTS = (3.0, 1.0)  # Likewise.
BRANCHING_KEYWORDS = {"incubation": "gamma:6,2", "infectious_period": "gamma:3,1", "population": "open"}


def draw_gamma(rng, moments, size):
    mean, std = moments
    return rng.gamma((mean / std) ** 2, std**2 / mean, size)


def simulate_branching(get_reproduction_number, end, source_count, seed=0):
    """Return a row for each infection before `end`, generation by generation.

    A case is infectious from its onset. It infects at the rate `get_reproduction_number(time) / mean period`.
    """
    rng = np.random.default_rng(seed)
    max_reproduction_number = max(map(get_reproduction_number, range(int(end))))
    generation = pd.DataFrame({"infected": rng.uniform(0, 6, source_count), "infector": -1})
    generations = []
    while len(generation):
        generation["onset"] = generation.infected + draw_gamma(rng, INCUBATION_MOMENTS, len(generation))
        generation["period"] = draw_gamma(rng, PERIOD_MOMENTS, len(generation))
        generations.append(generation)
        # Simulate at the maximum rate, and then thin the infections to the rate at their time.
        offspring_counts = rng.poisson(max_reproduction_number * generation.period / PERIOD_MOMENTS[0])
        parents = generation.loc[generation.index.repeat(offspring_counts)]
        times = parents.onset + parents.period * rng.random(len(parents))
        is_kept = rng.random(len(times)) * max_reproduction_number < times.map(get_reproduction_number)
        parents = parents[is_kept & (times < end)]
        times = times[is_kept & (times < end)]
        index = generation.index[-1] + 1 + np.arange(len(parents))
        generation = pd.DataFrame({"infected": times.to_numpy(), "infector": parents.index}, index)
    return pd.concat(generations)


def build_line_list(cases, stop):
    """Return the line list of the onsets before the time `stop`, rounded down to days."""
    listed = cases[cases.onset < stop]
    return pd.DataFrame({"node": listed.index, "onset": listed.onset.astype(int).to_numpy()})
