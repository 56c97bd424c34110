"""Carries out a typed value's arithmetic on numbers and indices. No float is rounded otherwise for that."""

from contextlib import suppress

from hwdesc import reference
from hwdesc.model import Affine, Apply, Cast, Expr, Load, Number, expr, typed
from hwdesc.model.subscripts import Extents, NotAffine, to_affine

_NEUTRAL = {"-": 0, "*": 1, "/": 1}


def simplify(value: Expr, extents: Extents) -> Expr:
    def as_affine(index: Expr) -> Expr:
        with suppress(NotAffine):
            return to_affine(index, extents)
        return index

    def fold(part: Expr) -> Expr:
        if isinstance(part, Load):
            return Load(part.tensor, tuple(map(as_affine, part.subscripts)))
        if isinstance(part, Apply | Cast) and typed.operator_of(part) not in expr.FUNCTIONS:
            arguments = expr.parts(part)
            if all(isinstance(argument, Number) for argument in arguments):
                return typed.make_number(reference.compute_value(part, {}).item(), typed.type_of(part))
            if typed.type_of(part) == typed.INDEX and all(
                isinstance(one, Affine | Number) for one in arguments
            ):
                part = as_affine(part)
        match part:
            case Affine((), offset):
                return Number(offset, typed.INDEX)
            case Apply(operator, (Number(test), then, otherwise)) if operator in expr.CHOICES:
                return then if test else otherwise
            case Apply(operator, (left, Number(number))) if _NEUTRAL.get(operator) == number:
                return left
        return part

    return expr.rewrite(value, fold)
