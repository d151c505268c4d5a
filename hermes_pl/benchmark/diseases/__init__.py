"""`hermes-pl benchmark diseases`: the general model on a real line list and on simulated towns."""

from hermes_pl.benchmark.diseases.calibration import calibrate
from hermes_pl.benchmark.diseases.line_lists import alarms, groups, hagelloch

PARTS = {"hagelloch": hagelloch, "calibration": calibrate, "alarms": alarms, "groups": groups}
