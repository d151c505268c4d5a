"""Runs checks on one CUDA back end, and prints their results as JSON.

Usage: python run_checks.py {gpu,stub,simulator} MODULE.FUNCTION...
"""

import gc
import json
import os
import sys
from importlib import import_module
from pathlib import Path

gc.set_threshold(200_000)
backend, *check_names = sys.argv[1:]
os.environ["NUMBA_ENABLE_CUDASIM"] = str(int(backend == "simulator"))
sys.path.insert(0, str(Path(__file__).parents[1]))
if backend != "gpu":
    import_module({"stub": "stub_driver", "simulator": "simulator"}[backend])

import numpy as np  # noqa: E402

from hermes_pl.backends.cuda import coloring, sizes  # noqa: E402

results = {}
default_max_non_hub_degree = coloring.MAX_NON_HUB_DEGREE
if backend != "gpu":
    sizes.BLOCK_HEIGHT, sizes.GROUP_BLOCK_HEIGHT = {"simulator": (2, 2), "stub": (2, 4)}[backend]
for check_name in check_names:
    module_name, function_name = check_name.split(".")
    coloring.MAX_NON_HUB_DEGREE = default_max_non_hub_degree  # The previous check may have changed it.
    with np.errstate(all="ignore"):
        results[check_name] = getattr(import_module(module_name), function_name)()
print(json.dumps(results), flush=True)
os._exit(0)  # A normal exit would call the stub driver, which is Python code, during interpreter shutdown.
