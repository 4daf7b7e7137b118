"""Format signatures and docstrings for docs/api.md, whose cog blocks call these functions."""

import inspect
import textwrap
from dataclasses import fields

WIDTH = 100


def entry(name, function, shared=()):
    """A call without its annotations, and the docstring. `shared` arguments become `**shared`."""
    signature = inspect.signature(function)
    own = [
        parameter.replace(annotation=parameter.empty)
        for parameter in signature.parameters.values()
        if parameter.name not in ("self", *shared)
    ]
    if shared:
        own.append(inspect.Parameter("shared", inspect.Parameter.VAR_KEYWORD))
    call = textwrap.fill(f"{name}{inspect.Signature(own)}", WIDTH, subsequent_indent=" " * 8)
    text = inspect.getdoc(function)
    if not text:
        raise ValueError(f"{name} is in the reference, so it needs a docstring.")
    return f"{call}\n{textwrap.indent(text, '    ')}"


def block(entries):
    return "```text\n" + "\n\n".join(entries) + "\n```\n"


def functions(owner, names, prefix=""):
    """The functions of a module, or the methods of a class, whose `names` spaces separate."""
    return block(entry(prefix + name, getattr(owner, name)) for name in names.split())


def settings(cls):
    return [field.name for field in fields(cls) if field.init]


def described(cls, members, base=None):
    """A heading, the constructor, and the `members`. The settings of a `base` are left out."""
    entries = [entry(cls.__name__, cls, shared=settings(base) if base else ())]
    for name in members.split():
        member = getattr(cls, name)
        if isinstance(member, property):
            entries.append(f".{name}\n{textwrap.indent(inspect.getdoc(member), '    ')}")
        else:
            entries.append(entry(f".{name}", member))
    return f"### {cls.__name__}\n\n{block(entries)}"
