"""A problem's or a candidate's file, which can be run with other sizes than it was written with."""

from __future__ import annotations

import ast
import copy
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

#: A smaller number is more often a stride, an axis or a kernel's width than a size worth shrinking.
_SMALLEST_SIZE = 9
_FUNCTIONS_WITH_SIZES = ("get_inputs", "get_init_inputs")


class Size(NamedTuple):
    """A whole number in the file. One that is written straight into a call has no name."""

    name: str
    written: int

    def __str__(self) -> str:
        return self.name or f"the number {self.written}"


class SizedFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._tree = ast.parse(path.read_bytes(), str(path))
        self.sizes = list(dict.fromkeys(size for size, _ in _sizes_in(self._tree)))
        self.names = [name for _, statement in _assignments(self._tree) for name in _names_in(statement)]

    def run(self, sizes: Mapping[Size, int], settings: Mapping[str, Any]) -> ModuleType:
        """Sizes are replaced before any line runs, so whatever the file derives from them follows."""
        tree = copy.deepcopy(self._tree)
        _Replace({node: sizes[size] for size, node in _sizes_in(tree) if size in sizes}).visit(tree)
        for body, statement in list(_assignments(tree)):
            for name in (name for name in _names_in(statement) if name in settings):
                setting = ast.Assign([ast.Name(name, ast.Store())], _literal(settings[name]))
                body.insert(body.index(statement) + 1, ast.copy_location(setting, statement))
        module = ModuleType(f"_hwparity_{self.path.stem}")
        module.__file__ = str(self.path)
        sys.modules[module.__name__] = module  # dataclasses and Triton look a module up by its name
        if str(self.path.parent) not in sys.path:
            sys.path.append(str(self.path.parent))
        exec(compile(ast.fix_missing_locations(tree), self.path, "exec", dont_inherit=True), vars(module))
        return module


def _literal(value: Any) -> ast.expr:
    return ast.List(list(map(_literal, value)), ast.Load()) if type(value) is list else ast.Constant(value)


class _Replace(ast.NodeTransformer):
    def __init__(self, values: Mapping[ast.AST, int]) -> None:
        self._values = values

    def visit(self, node: ast.AST) -> Any:
        if node in self._values:
            return ast.copy_location(ast.Constant(self._values[node]), node)
        return self.generic_visit(node)


def _functions(tree: ast.Module) -> list[ast.FunctionDef]:
    return [
        one for one in tree.body if isinstance(one, ast.FunctionDef) and one.name in _FUNCTIONS_WITH_SIZES
    ]


def _assignments(tree: ast.Module) -> Iterator[tuple[list[ast.stmt], ast.Assign | ast.AnnAssign]]:
    for body in (tree.body, *(function.body for function in _functions(tree))):
        yield from ((body, one) for one in body if isinstance(one, ast.Assign | ast.AnnAssign))


def _targets(statement: ast.Assign | ast.AnnAssign) -> list[ast.expr]:
    return statement.targets if isinstance(statement, ast.Assign) else [statement.target]


def _names_in(statement: ast.Assign | ast.AnnAssign) -> list[str]:
    nodes = (node for target in _targets(statement) for node in ast.walk(target))
    return [node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]


def _sizes_in(tree: ast.Module) -> Iterator[tuple[Size, ast.AST]]:
    named: dict[ast.AST, str] = {}
    for _, statement in _assignments(tree):
        if statement.value:
            named |= _named(_targets(statement)[0], statement.value)
    in_calls = (
        argument
        for function in _functions(tree)
        for node in ast.walk(function)
        for argument in (node.args if isinstance(node, ast.Call) else getattr(node, "elts", ()))
    )
    for node, name in (dict.fromkeys(in_calls, "") | named).items():
        if (value := _whole_number(node)) >= _SMALLEST_SIZE:
            yield Size(name, value), node


def _named(target: ast.expr, value: ast.expr) -> dict[ast.AST, str]:
    if not isinstance(value, ast.Tuple | ast.List):
        return {value: target.id} if isinstance(target, ast.Name) else {}
    if isinstance(target, ast.Name):
        return {element: f"{target.id}[{position}]" for position, element in enumerate(value.elts)}
    pairs = zip(getattr(target, "elts", ()), value.elts, strict=False)
    return {node: name for pair in pairs for node, name in _named(*pair).items()}


def _whole_number(node: Any) -> int:
    """The value of an expression such as `4096 * 2`, or 0 for any other kind."""
    parts = list(ast.walk(node))
    is_arithmetic = all(isinstance(part, ast.BinOp | ast.operator | ast.Constant) for part in parts)
    value = eval(compile(ast.Expression(node), "<size>", "eval")) if is_arithmetic else 0
    return value if type(value) is int else 0
