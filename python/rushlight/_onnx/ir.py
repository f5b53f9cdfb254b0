"""A flat call as Python sees it: the core's typed IR (`src/export/typed_ir.h`), without its casts and annotations."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias


@dataclass
class Variable:
    name: str


@dataclass
class Literal:
    value: bool | int | float | str | None


@dataclass
class Constant:
    index: int  # into the call's constants


@dataclass
class Call:
    operator: str  # such as "aten::add"
    arguments: list[Expression]
    keywords: dict[str, Expression]


@dataclass
class Item:
    container: Expression
    index: Expression


@dataclass
class Tuple:
    items: list[Expression]


@dataclass
class List:
    items: list[Expression]


@dataclass
class Dict:
    keys: list[Expression]
    items: list[Expression]


@dataclass
class IsInstance:
    value: Expression
    types: list[str]  # such as "int", "Tensor" or "NoneType"


@dataclass
class Uninitialized:
    """The value of a variable on a path that will not read it."""


Expression: TypeAlias = Variable | Literal | Constant | Call | Item | Tuple | List | Dict | IsInstance | Uninitialized


@dataclass
class Statement:
    place: str  # an excerpt of the user's source, or "" if the statement comes from none


Block: TypeAlias = list[Statement]


@dataclass
class Assign(Statement):
    """Evaluates all the values before it assigns any."""

    variables: list[str]
    values: list[Expression]


@dataclass
class Evaluate(Statement):
    value: Expression


@dataclass
class Return(Statement):
    value: Expression


@dataclass
class If(Statement):
    condition: Expression
    body: Block
    else_body: Block


@dataclass
class For(Statement):
    variable: str
    bounds: list[Expression]  # a count, or a start, a stop and a step that are literals
    body: Block


@dataclass
class While(Statement):
    condition: Expression
    body: Block


@dataclass
class GradMode(Statement):
    """A block under `torch.no_grad()` or the like."""

    body: Block


@dataclass
class Break(Statement):
    """Always the last statement of its round."""


@dataclass
class Unreachable(Statement):
    """Follows a statement that raises."""
