"""The model's tool. Its signature and docstring become the schema that the model is shown."""

import ast
import operator
from collections.abc import Callable
from fractions import Fraction

OPERATORS: dict[type, Callable[[Fraction, Fraction], Fraction]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
}


def value_of(node: ast.expr) -> Fraction:
    """The model's text is parsed and never run."""
    if isinstance(node, ast.Constant) and type(node.value) in (int, float):
        return Fraction(str(node.value))
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        return -value_of(node.operand)
    if isinstance(node, ast.BinOp) and type(node.op) in OPERATORS:
        return OPERATORS[type(node.op)](value_of(node.left), value_of(node.right))
    raise ValueError("only numbers, + - * / and parentheses are allowed")


def calculate(expression: str) -> str:
    """Computes an arithmetic expression.

    Args:
        expression: Numbers, + - * / and parentheses, as in "(12 + 7) * 3".
    """
    text = str(expression).strip()
    if len(text) > 200:
        return "Error: the expression is over 200 characters long."
    try:
        value = value_of(ast.parse(text, mode="eval").body)
        return str(value.numerator if value.denominator == 1 else float(value))
    except ZeroDivisionError:
        return "Error: division by zero."
    except (SyntaxError, ValueError, OverflowError) as error:
        return f"Error: {error}."
