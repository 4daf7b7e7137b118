"""Say what some JSON must look like, and find the first place where it does not.

A form is one of these:
    a type
    a function, which says whether a value will do
    a dict of forms, for an object that has at least those keys
    a list of one form, for a list of such values
    a tuple of forms, which must all fit. Each can rely on those before it.
"""

from collections.abc import Callable
from typing import Any

Form = Any
Test = Callable[[Any], bool]


def misfit(value: Any, form: Form, place: str = "") -> str | None:
    """The first part of the value that does not fit, in words."""
    match form, value:
        case tuple(), _:
            found = (misfit(value, each, place) for each in form)
        case dict(), dict() if missing := form.keys() - value.keys():
            return f"{place}.{min(missing)} is missing".lstrip(".")
        case dict(), dict():
            found = (misfit(value[key], each, f"{place}.{key}") for key, each in form.items())
        case [each], list() if callable(each) and all(_passes(item, each) for item in value):
            return None  # the quick way through a vocabulary
        case [each], list():
            found = (misfit(item, each, f"{place}[{i}]") for i, item in enumerate(value))
        case _ if callable(form) and _passes(value, form):
            return None
        case _:
            return f"{place.lstrip('.')} cannot be {value!r:.60}"
    return next(filter(None, found), None)


def _passes(value: Any, form: Test) -> bool:
    return type(value) is form if isinstance(form, type) else form(value)


def whole(least: int, most: int) -> Test:
    return lambda value: type(value) is int and least <= value <= most


def real(least: float, most: float) -> Test:
    """A whole number will do, unless NumPy could not hold it as one."""
    fits = whole(-(2**62), 2**62)
    return lambda value: (type(value) is float or fits(value)) and least <= value <= most


def among(*choices: str) -> Test:
    return lambda value: value in choices


def only(fields: dict[str, Form]) -> Form:
    """An object with these keys and no other."""
    return fields, lambda value: len(value) == len(fields)


def either(*forms: Form) -> Test:
    return lambda value: any(misfit(value, form) is None for form in forms)


def optional(form: Form) -> Test:
    return lambda value: value is None or misfit(value, form) is None
