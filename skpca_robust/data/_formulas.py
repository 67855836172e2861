"""Formulas over columns: one grammar, which is parsed and never run as Python."""

import ast
import re
from collections.abc import Callable, Iterator, Mapping
from difflib import get_close_matches
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from ._text import printable

MAX_LENGTH, MAX_DEPTH = 2000, 100

OPERATIONS: dict[str, Callable[..., Any]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    # NumPy takes NaN ** 0 for 1.
    "**": lambda base, exponent: np.power(base, exponent) if exponent else 0 * base + 1,
    "neg": np.negative,
    "abs": np.abs,
    "min": lambda *values: reduce(np.minimum, values),
    "max": lambda *values: reduce(np.maximum, values),
    "log": np.log,
    "log1p": np.log1p,
    "sqrt": np.sqrt,
    "exp": np.exp,
}
FUNCTIONS = ("abs", "min", "max", "log", "log1p", "sqrt", "exp")

_OPERATORS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "**"}
_GRAMMAR = f"Use numbers, columns, + - * / **, and {', '.join(FUNCTIONS)}."
_QUOTING = "Put a column's name in backticks if it is not one word."
_TOKEN = re.compile(
    r"(?P<plain>[0-9][0-9_.]*(?:[eE][-+]?[0-9]+)?|[-+*/(),.])"
    r"|(?P<space>\s)|`(?P<quoted>[^`]*)`|(?P<word>\w+)|(?P<other>.)",
    re.DOTALL,
)


class Formula(NamedTuple):
    """A node of an expression tree.

    `kind` is "number", with a float for its `value`; "column", with the column's name or
    key; or a key of `OPERATIONS`, which is applied to `args`. The exponent of "**" is a
    number, and so is any part without a column.
    """

    kind: str
    args: tuple["Formula", ...] = ()
    value: Any = None

    def columns(self) -> Iterator[Any]:
        """Yield the columns that it reads, once for each time."""
        if self.kind == "column":
            yield self.value
        for arg in self.args:
            yield from arg.columns()

    def evaluate(self, columns: Any) -> np.ndarray:
        """Compute it in float64, with ``columns[key]`` for each column.

        A missing value gives a missing value, NaN. So does any operation whose result is
        not finite, and an infinite entry.
        """
        if self.kind == "number":
            return np.asarray(self.value)
        if self.kind == "column":
            result = np.asarray(columns[self.value], np.float64)
        else:
            args = [arg.evaluate(columns) for arg in self.args]
            with np.errstate(all="ignore"):
                result = OPERATIONS[self.kind](*args)
        return np.where(np.isfinite(result), result, np.nan)


def parse(
    text: str, keys: Mapping[str, Any] | None = None, span: slice = slice(None)
) -> Formula:
    """Return the tree of a formula, or of a `span` of the text, or say where it is wrong.

    With `keys`, only those names are columns, and the tree holds their keys.
    """
    if not isinstance(text, str):
        raise ValueError(
            f"A formula is text, such as 'Amount / Price'. Got {type(text).__name__}."
        )
    return _Parser(text, keys, *span.indices(len(text))[:2]).formula()


class _Parser:
    """Names are masked for `ast`, so that keywords and any alphabet keep their places."""

    def __init__(
        self, text: str, keys: Mapping[str, Any] | None, start: int, stop: int
    ) -> None:
        self.text, self.keys, self.stop = text, keys, stop
        self.start = stop - len(text[start:stop].lstrip())
        self.names: dict[tuple[int, int | None], str] = {}

    def formula(self) -> Formula:
        if len(self.text) > MAX_LENGTH:
            cause = f"it goes on past {MAX_LENGTH} characters"
            raise self._error(MAX_LENGTH, cause, "Split it into several.")
        tokens = _TOKEN.finditer(self.text, self.start, self.stop)
        masked = "".join(map(self._mask, tokens))
        try:
            tree = ast.parse(masked, mode="eval")
        except SyntaxError as error:
            if "nested" in error.msg:
                raise self._too_deep((error.offset or 1) - 1) from None
            place = (error.offset or len(masked) + 1) - 1
            raise self._error(place, "it cannot be read", _QUOTING) from None
        except (RecursionError, MemoryError):
            raise self._too_deep(0) from None
        return self._tree(tree.body, 0)

    def _mask(self, token: re.Match[str]) -> str:
        start, end = (place - self.start for place in token.span())
        if token.lastgroup == "other":
            advice = "Close it." if token[0] == "`" else f"{_GRAMMAR} {_QUOTING}"
            raise self._error(start, f"{token[0]!r} is not allowed there", advice)
        if token.lastgroup in ("quoted", "word"):
            self.names[start, end] = token[token.lastgroup]
            return "n" * (end - start)
        return token["plain"] or " "

    def _tree(self, node: ast.expr, depth: int) -> Formula:
        if depth > MAX_DEPTH:
            raise self._too_deep(node.col_offset)
        match node:
            case ast.Constant(value=int() | float()):
                return self._number(node, float(str(node.value)))
            case ast.Name():
                return self._column(node)
            case ast.UnaryOp(op=ast.UAdd()):
                return self._tree(node.operand, depth + 1)
            case ast.UnaryOp(op=ast.USub()):
                kind, parts = "neg", [node.operand]
            case ast.BinOp() if type(node.op) in _OPERATORS:
                kind, parts = _OPERATORS[type(node.op)], [node.left, node.right]
            case ast.Call(func=ast.Name(), keywords=[]):
                kind, parts = self._function(node), node.args
            case _:
                raise self._error(node.col_offset, "that is not arithmetic", _GRAMMAR)
        tree = Formula(kind, tuple(self._tree(part, depth + 1) for part in parts))
        if kind == "**" and tree.args[1].kind != "number":
            cause, advice = "the exponent is not a constant", "Use exp(b * log(a))."
            raise self._error(parts[1].col_offset, cause, advice)
        if all(arg.kind == "number" for arg in tree.args):
            return self._number(node, float(tree.evaluate({})))
        return tree

    def _number(self, node: ast.expr, value: float) -> Formula:
        if not np.isfinite(value):
            cause, advice = "a constant is not finite", "It would always be missing."
            raise self._error(node.col_offset, cause, advice)
        return Formula("number", value=value)

    def _name(self, node: ast.expr) -> str:
        if (name := self.names.get((node.col_offset, node.end_col_offset))) is None:
            raise self._error(node.col_offset, "two names touch", _QUOTING)
        return name

    def _column(self, node: ast.Name) -> Formula:
        name = self._name(node)
        if self.keys is None:
            return Formula("column", value=name)
        if name not in self.keys:
            near = get_close_matches(name, list(self.keys), 1)
            advice = f"The columns begin {list(self.keys)[:5]}."
            advice = f"Did you mean {near[0]!r}?" if near else advice
            raise self._error(node.col_offset, f"{name[:60]!r} is not a column", advice)
        return Formula("column", value=self.keys[name])

    def _function(self, node: ast.Call) -> str:
        name, place = self._name(node.func), node.col_offset
        if name not in FUNCTIONS:
            raise self._error(place, f"{name[:60]!r} is not a function", _GRAMMAR)
        takes_more = name in ("min", "max")
        if not node.args or (len(node.args) > 1) != takes_more:
            cause = f"{name} has {len(node.args)} arguments"
            raise self._error(
                place, cause, f"Give it {'two or more' if takes_more else 'one'}."
            )
        return name

    def _too_deep(self, place: int) -> ValueError:
        cause = f"it is nested over {MAX_DEPTH} operations deep"
        return self._error(place, cause, "Split it into several.")

    def _error(self, place: int, cause: str, advice: str) -> ValueError:
        place = min(self.start + place, len(self.text))
        start, stop = max(place - 40, 0), place + 40
        shown = "..." * (start > 0) + printable(self.text[start:stop])
        shown += "..." * (stop < len(self.text))
        return ValueError(
            f'The formula "{shown}" is wrong at character {place + 1}: {cause}. {advice}'
        )
