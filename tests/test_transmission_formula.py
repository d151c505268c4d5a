"""Only `model/transmission.py` may multiply the factors of a contact's hazard with each other.

The check follows each factor from where the code reads it, through a function's local variables, to every product.
"""

import ast
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "hermes_pl"
EXEMPT = {
    "model/transmission.py",
    "proposal/disease_features.py",  # Inputs of the network, which its checkpoints fix. They are in no probability.
}
FACTOR_SOURCES = {
    "rate": {"INFECTION_RATE", ".rate_rows", "get_rate_rows", ".layer_rates", "layer_rates", ".contact"},
    "weight": {".weight", ".pressure", "get_edge_pressure", "get_active_pressure", "get_infectious_weight"},
    "infectivity": {"INFECTIVITY", ".infectivity", "infectivity", "get_weighted_infectivity"},
    "trend": {
        "compute_trend",
        "compute_target_factors",
        "get_trend",
        "get_target_factor",
        "get_target_factor_at_infection",
    },
}
FORMULA_FUNCTIONS = {"compute_contact_hazard", "apply_target_factor", "scale_pressure", "compute_total_hazard"}


def find_factors(expression, factors_by_variable):
    """Return the factors that the value of `expression` is made of. The formula's own results have none."""
    match expression:
        case ast.Compare() | ast.Call(func=ast.Name(id="len" | "range")) | ast.Attribute(attr="size" | "shape"):
            return set()
        case ast.Call(func=ast.Name(id=name)) if name in FORMULA_FUNCTIONS:
            return set()
        case ast.Call(func=ast.Name(id="where"), args=[_, *children]):
            token = None
        case ast.Name(id=token):
            children = []
        case ast.Attribute(attr=attribute, value=value):
            token, children = f".{attribute}", [value]
        case _:
            token, children = None, list(ast.iter_child_nodes(expression))
    factors = {factor for factor, tokens in FACTOR_SOURCES.items() if token in tokens} | factors_by_variable.get(
        token, set()
    )
    return factors.union(*(find_factors(child, factors_by_variable) for child in children))


def iterate_assignments(target, value):
    if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
        for pair in zip(target.elts, value.elts, strict=False):
            yield from iterate_assignments(*pair)
    elif isinstance(target, ast.Name):
        yield target.id, value


def find_formulas(source):
    """Return the line of each product of two different factors."""
    lines = set()
    for function in ast.walk(ast.parse(source)):
        if not isinstance(function, ast.FunctionDef):
            continue
        factors_by_variable = {}
        nodes = sorted((node for node in ast.walk(function) if hasattr(node, "lineno")), key=lambda node: node.lineno)
        for node in nodes:
            if isinstance(node, ast.BinOp | ast.AugAssign) and isinstance(node.op, ast.Mult):
                operands = (node.left, node.right) if isinstance(node, ast.BinOp) else (node.target, node.value)
                left, right = (find_factors(operand, factors_by_variable) for operand in operands)
                if left and right and len(left | right) > 1:
                    lines.add(node.lineno)
            if isinstance(node, ast.Assign):
                for name, value in (
                    pair for target in node.targets for pair in iterate_assignments(target, node.value)
                ):
                    factors_by_variable[name] = find_factors(value, factors_by_variable)
    return sorted(lines)


def test_no_other_module_multiplies_factors_of_the_hazard():
    paths = [path for path in PACKAGE.rglob("*.py") if path.relative_to(PACKAGE).as_posix() not in EXEMPT]
    assert [f"{path}:{line}" for path in paths for line in find_formulas(path.read_text("utf-8"))] == []


@pytest.mark.parametrize(
    "body",
    [
        "return rates.contact * edges.weight[edge]",
        "return load(state.transmission.layer_rates, layer) * get_node_field(source, INFECTIVITY, state)",
        "rates = draw.parameters[spec.rate_rows]; return rates[layer] * edges.weight[active]",
        "scale, levels = 2, compute_trend(data, parameters); return draw.infectivity * levels[steps] * scale",
        "hazard = load(state.pressure, node); hazard *= get_trend(step, TREND, state)",
        "probability = -torch.expm1(-parameters[INFECTION_RATE]); return contacts.weight * torch.log1p(-probability)",
    ],
)
def test_planted_formula_is_detected(body):
    source = (PACKAGE / "results/attribution.py").read_text("utf-8") + f"\n\ndef planted():\n    {body}\n"
    assert find_formulas(source) == [source.count("\n")]
