"""From the text of a formula to its graph. Python's parser reads the text, and nothing in it is ever run."""

import ast
import difflib
from collections.abc import Collection
from typing import NoReturn

from stockloom.errors import InputError, listing
from stockloom.factors.expressions.nodes import Kind, Node, column, constant
from stockloom.factors.expressions.operators import DERIVED, OPERATORS, Argument, Operator

MAX_CHARACTERS = 4000
MAX_DEPTH = 64
MAX_WINDOW = 5000
SHOWN = 50  # characters on each side of a mistake
_SIGNS: dict[type, str] = {
    ast.Add: "Add", ast.Sub: "Sub", ast.Mult: "Mul", ast.Div: "Div", ast.Pow: "Power", ast.BitAnd: "And",
    ast.BitOr: "Or", ast.Gt: "Gt", ast.GtE: "Ge", ast.Lt: "Lt", ast.LtE: "Le", ast.Eq: "Eq", ast.NotEq: "Ne",
}  # fmt: skip
_OTHER_INSTRUMENT = "is not supported. $market is the market's return, and an index can be a column of your own"
_HINTS = {"Mask": _OTHER_INSTRUMENT, "ChangeInstrument": _OTHER_INSTRUMENT}


class _Parser:
    def __init__(self, name: str, text: str, columns: Collection[str] | None, is_label: bool) -> None:
        self.name = name
        self.text = " ".join(text.split())
        self.columns = columns
        self.is_label = is_label

    def fail(self, why: str, start: int, stop: int) -> NoReturn:
        first = max(start - SHOWN, 0)
        pointer = " " * (start - first) + "^" * min(max(stop - start, 1), SHOWN)
        title = "the formula" if self.name == self.text else f"the formula {self.name}"
        raise InputError(f"In {title}, {why}:\n  {self.text[first : start + SHOWN]}\n  {pointer}")

    def _span(self, tree: ast.expr) -> tuple[int, int]:
        """Python counts in bytes."""
        encoded = self.text.encode()
        return len(encoded[: tree.col_offset].decode()), len(encoded[: tree.end_col_offset].decode())

    def refuse(self, tree: ast.expr, why: str) -> NoReturn:
        self.fail(why, *self._span(tree))

    def parse(self) -> Node:
        if len(self.text) > MAX_CHARACTERS:
            raise InputError(f"A formula has {len(self.text):,} characters, above the limit of {MAX_CHARACTERS:,}.")
        if "#" in self.text:
            self.fail("# is not allowed", self.text.index("#"), 0)
        try:
            tree = ast.parse(self.text.replace("$", "_"), mode="eval").body
        except SyntaxError as error:
            place = min((error.offset or len(self.text) + 1) - 1, len(self.text))
            self.fail(f"the text cannot be read ({error.msg})", place, place + 1)
        except (RecursionError, MemoryError, ValueError):
            self.fail(f"the text cannot be read, or is nested more than {MAX_DEPTH} deep", 0, 1)
        found = self.series(tree, 0)
        if found.kind is Kind.CONSTANT:
            self.refuse(tree, "there is no column, so every stock would get the same value")
        return found

    def series(self, tree: ast.expr, depth: int) -> Node:
        if depth > MAX_DEPTH:
            self.refuse(tree, f"operators are nested more than {MAX_DEPTH} deep")
        match tree:
            case ast.Constant(value=int() | float() as number) if abs(number) < 1e300:
                return constant(number)
            case ast.Name():
                return self._column(tree)
            case ast.UnaryOp(op=ast.USub() | ast.UAdd()):
                return self.series(tree.operand, depth + 1) * (-1 if isinstance(tree.op, ast.USub) else 1)
            case ast.UnaryOp(op=ast.Invert()):
                return self._call(tree, "Not", [tree.operand], depth)
            case ast.BinOp() if type(tree.op) in _SIGNS:
                return self._call(tree, _SIGNS[type(tree.op)], [tree.left, tree.right], depth)
            case ast.Compare(ops=[sign]) if type(sign) in _SIGNS:
                return self._call(tree, _SIGNS[type(sign)], [tree.left, *tree.comparators], depth)
            case ast.Compare() | ast.BoolOp():
                self.refuse(tree, "join tests with & or |, each in its own brackets")
            case ast.Call(func=ast.Name(id=name), keywords=[]):
                return self._call(tree, name, tree.args, depth)
        self.refuse(tree, "only columns, numbers, + - * / **, comparisons, & | ~ and operators are allowed")

    def _column(self, tree: ast.Name) -> Node:
        if self.text[self._span(tree)[0]] != "$":
            self.refuse(tree, f"a column starts with $, as in ${tree.id}")
        name = tree.id[1:]
        if name in DERIVED and name not in (self.columns or ()):
            return DERIVED[name]
        if self.columns is not None and name not in self.columns:
            self.refuse(tree, f"there is no column ${name}. There are {listing([*self.columns, *DERIVED], 14)}")
        return column(name)

    def _operator(self, tree: ast.expr, name: str) -> Operator:
        if name in _HINTS:
            self.refuse(tree, f"{name} {_HINTS[name]}")
        if name not in OPERATORS:
            by_lower = {known.lower(): known for known in OPERATORS}
            near = difflib.get_close_matches(name.lower(), by_lower, 1)
            self.refuse(tree, f"there is no operator {name}" + (f". Perhaps {by_lower[near[0]]}" if near else ""))
        return OPERATORS[name]

    def _call(self, tree: ast.expr, name: str, given: list[ast.expr], depth: int) -> Node:
        operator = self._operator(tree, name)
        kinds = list(operator.arguments)
        if operator.takes_more:
            kinds += kinds[-1:] * (len(given) - len(kinds))
        if len(given) != len(kinds):
            self.refuse(tree, f"{name} takes {'; '.join(kind.value for kind in kinds)}")
        found = operator.build(
            *(self._argument(own, kind, name, depth + 1) for own, kind in zip(given, kinds, strict=True))
        )
        if found.latest > 0 and not self.is_label:
            self.refuse(tree, "this looks at a later day, which only a label may")
        return found

    def _argument(self, tree: ast.expr, kind: Argument, name: str, depth: int) -> Node | float:
        found = self.series(tree, depth)
        if kind is Argument.SERIES:
            return found
        number = found.constants[0] if found.kind is Kind.CONSTANT else float("nan")
        if abs(number) > MAX_WINDOW:
            self.refuse(tree, f"{name} may look at most {MAX_WINDOW:,} days away")
        is_whole = number.is_integer()
        fits = {
            Argument.WINDOW: is_whole and number >= 0,
            Argument.OFFSET: is_whole,
            Argument.SPAN: number >= 1 / MAX_WINDOW,
            Argument.LEVEL: 0 <= number <= 1,
        }
        if not fits[kind]:
            hint = " (Greater and Less compare two series)" if name in ("Max", "Min") else ""
            self.refuse(tree, f"{name} needs {kind.value} here{hint}")
        return int(number) if kind in (Argument.WINDOW, Argument.OFFSET) else number


def parse(name: str, text: str, columns: Collection[str] | None = None, is_label: bool = False) -> Node:
    """The graph of the formula `text`. It may use these `columns`, or with None any, and only a label later days."""
    return _Parser(name, text, columns, is_label).parse()
