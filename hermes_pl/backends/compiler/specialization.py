"""Compile-time branches in device functions, like `if constexpr` in C++.

A static flag is a predicate that depends only on the classes of its arguments. Where the whole condition of an `if`
consists of flags of the function's parameters, the branch that is not taken is removed before type inference. It then
costs neither run time nor compile time, and may use fields that the other variant lacks.
"""

import ast
import inspect
from collections.abc import Callable
from functools import cache
from typing import Any

from numba import types

from hermes_pl.backends.compiler.structures import Absent

_FLAGS: list[Callable[..., bool]] = []


def static_flag[F: Callable[..., bool]](predicate: F) -> F:
    """Register `predicate` as a static flag. Python code can call it too."""
    _FLAGS.append(predicate)
    return predicate


@static_flag
def is_present(value: Any) -> bool:
    return not isinstance(value, Absent)


@cache
def specialize(function: Callable[..., Any], argument_types: tuple[Any, ...]) -> Callable[..., Any]:
    """Return `function` without the branches that its static flags rule out for these Numba types."""
    if not any(_is_flag(function, name) for name in function.__code__.co_names):
        return function
    module = ast.parse(inspect.getsource(function))
    ast.increment_lineno(module, function.__code__.co_firstlineno - 1)
    module.body[0].decorator_list = []  # type: ignore[attr-defined]
    arguments = dict(zip(function.__code__.co_varnames, map(_build_prototype, argument_types), strict=False))
    module = ast.fix_missing_locations(_BranchPruner(function, arguments).visit(module))
    namespace: dict[str, Any] = {}
    exec(compile(module, function.__code__.co_filename, "exec"), function.__globals__, namespace)
    return namespace[function.__name__]


def _is_flag(function: Callable[..., Any], name: str) -> bool:
    return any(function.__globals__.get(name) is flag for flag in _FLAGS)


def _build_prototype(numba_type: Any) -> Any:
    """Return an instance of a named tuple's class with a prototype in each field. Any other type stands for itself."""
    if hasattr(numba_type, "fields") and hasattr(numba_type, "instance_class"):  # numba-cuda has its own tuple types.
        return numba_type.instance_class(*map(_build_prototype, numba_type))
    return types.unliteral(numba_type)


class _BranchPruner(ast.NodeTransformer):
    def __init__(self, function: Callable[..., Any], arguments: dict[str, Any]) -> None:
        self._function = function
        self._arguments = arguments

    def visit_If(self, node: ast.If) -> Any:
        self.generic_visit(node)
        if not self._is_static(node.test):
            return node
        return (node.body if self._evaluate(node.test) else node.orelse) or ast.Pass()

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        self.generic_visit(node)
        if not self._is_static(node.test):
            return node
        return node.body if self._evaluate(node.test) else node.orelse

    def _is_static(self, test: ast.expr) -> bool:
        match test:
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return self._is_static(operand)
            case ast.Call(func=ast.Name(id=name)):
                return _is_flag(self._function, name)
        return False

    def _evaluate(self, test: ast.expr) -> bool:
        return bool(eval(ast.unparse(test), self._function.__globals__, self._arguments))
