"""`hermes-pl benchmark speed`. Times are warm: kernels are compiled, and libraries imported, beforehand."""

from functools import partial

from hermes_pl.benchmark.speed import crossover, forms, interfaces, kernels
from hermes_pl.benchmark.speed.stages import PROBLEMS, stages

PARTS = {
    **{name: partial(stages, name) for name in PROBLEMS},
    "kernels": kernels.in_products,
    "contacts": kernels.by_contacts,
    "forms": forms.by_form,
    "cores": kernels.by_cores,
    "crossover": crossover.measure_crossovers,
    "many": interfaces.many_outbreaks,
    "reading": interfaces.reading,
    "training": interfaces.training_step,
    "first-runs": interfaces.first_runs,
    "commands": interfaces.commands,
}
