"""Arithmetic on hidden parameters, such as `60 * time / cost`. Nothing else is evaluated."""

import ast
import operator
from collections.abc import Callable, Mapping

import numpy as np

from iidlp.study.arrays import Floats

_OPERATIONS: dict[type[ast.AST], Callable[..., Floats]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
}
_FUNCTIONS = {"abs": np.abs, "exp": np.exp, "log": np.log, "sqrt": np.sqrt}


def evaluate(expression: str, values: Mapping[str, Floats]) -> Floats:
    """The expression's value for each entry of the arrays in `values`."""

    def visit(node: ast.expr) -> Floats:
        match node:
            case ast.Constant(int() | float() as number):
                return np.asarray(number, float)
            case ast.Name(name) if name in values:
                return np.asarray(values[name], float)
            case ast.Subscript() if ast.unparse(node) in values:
                return np.asarray(values[ast.unparse(node)], float)
            case ast.Subscript(ast.Name(name), ast.Constant(str() as level)) if (
                entry := f"{name}[{level}]"
            ) in values:
                return np.asarray(values[entry], float)
            case ast.BinOp(left, sign, right) if type(sign) in _OPERATIONS:
                return _OPERATIONS[type(sign)](visit(left), visit(right))
            case ast.UnaryOp(sign, operand) if type(sign) in _OPERATIONS:
                return _OPERATIONS[type(sign)](visit(operand))
            case ast.Call(ast.Name(name), [operand], []) if name in _FUNCTIONS:
                return _FUNCTIONS[name](visit(operand))
        raise ValueError(
            f"cannot evaluate {ast.unparse(node)!r} in {expression!r}: use numbers, + - * / **, "
            f"{', '.join([*_FUNCTIONS, *values])[:300]}"
        )

    try:
        with np.errstate(all="ignore"):
            result = visit(ast.parse(expression.strip(), mode="eval").body)
    except SyntaxError as error:
        raise ValueError(f"cannot read the expression {expression!r}: {error.msg}") from None
    except RecursionError, MemoryError, OverflowError:
        raise ValueError(f"the expression {expression[:60]!r}... is too long") from None
    return np.broadcast_to(result, np.shape(next(iter(values.values()))))
