import ast
from pathlib import Path

import networkx as nx
import pytest

PACKAGE = Path(__file__).parents[1] / "hermes_pl"
LAYERS = [
    {"errors"},
    {"system", "compiler", "validation"},
    {"options"},
    {"data"},
    {"model"},
    {"backends", "io", "proposal"},
    {"mcmc"},
    {"results"},
    {"report"},
    {"reconstruction"},
    {"pipeline"},
    {"multi_outbreak"},
    {"api", "synthetic"},
    {"training"},
    {"benchmark"},
    {"commands", "__init__", "__main__"},
]
LEVEL = {part: level for level, parts in enumerate(LAYERS) for part in parts}
LIGHTNING = {"pytorch_lightning", "lightning", "lightning_fabric"}
COMPILERS = {"numba", "numba_cuda", "llvmlite", "cuda"}


def split_module_name(name):
    """Return the parts of a dotted name, with the compiler's package at the top level, as it is a layer of its own."""
    return name.replace("backends.compiler", "compiler").split(".")


def iterate_imports(source, package):
    """Yield the dotted names that `source` imports, statically or dynamically."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) + 1 - node.level] if node.level else []
            yield from (".".join(filter(None, [*base, node.module, alias.name])) for alias in node.names)
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(("import_module", "__import__")):
            name = node.args[0].values[0] if isinstance(node.args[0], ast.JoinedStr) else node.args[0]
            if isinstance(name, ast.Constant):
                yield name.value.rstrip(".")


def find_violations(source, path):
    part = split_module_name(".".join(path.with_suffix("").parts))[0]
    for name in iterate_imports(source, ["hermes_pl", *path.parts[:-1]]):
        top, inner = [*split_module_name(name), "__init__"][:2]
        # The package's own public names come from any layer.
        is_upward = top == "hermes_pl" and LEVEL.get(inner, LEVEL["__init__"]) > LEVEL[part]
        if is_upward or (top in LIGHTNING and part != "training") or (top in COMPILERS and part != "compiler"):
            yield f"{path} imports {name}"


def test_imports_point_down_and_lightning_and_numba_each_stay_in_one_package():
    for path in PACKAGE.rglob("*.py"):
        assert list(find_violations(path.read_text("utf-8"), path.relative_to(PACKAGE))) == []


@pytest.mark.parametrize(
    "source",
    [
        "import hermes_pl.training.fit",
        "import os, hermes_pl.api as api",
        "import hermes_pl",
        "from hermes_pl import errors, api",
        "from hermes_pl import reconstruct",
        "from ..training import fit",
        "from .. import api",
        "from numba import cuda",
        "import llvmlite.ir",
        "def later():\n    import pytorch_lightning",
        "importlib.import_module('hermes_pl.commands')",
        "import_module(f'hermes_pl.commands.{name}')",
    ],
)
def test_every_form_of_upward_import_is_detected(source):
    assert len(list(find_violations(source, Path("mcmc/sampler.py")))) == 1


def test_modules_and_packages_have_no_import_cycles():
    """Imports inside functions, and those for types alone, count too."""
    paths = {".".join(p.relative_to(PACKAGE.parent).with_suffix("").parts): p for p in PACKAGE.rglob("*.py")}
    files = nx.DiGraph()
    for module, path in paths.items():
        for name in iterate_imports(path.read_text("utf-8"), module.split(".")[:-1]):
            parent = name.rpartition(".")[0]
            target = next(filter(paths.__contains__, [name, f"{name}.__init__", parent, f"{parent}.__init__"]), None)
            if target:
                files.add_edge(module, target)
    assert files.size() > 500 and list(nx.simple_cycles(files)) == []
    for depth in (2, 3):
        packages = nx.DiGraph([[".".join(split_module_name(name)[:depth]) for name in edge] for edge in files.edges])
        assert [cycle for cycle in nx.simple_cycles(packages) if len(cycle) > 1] == []
