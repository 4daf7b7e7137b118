"""Make one self-contained file from the package's Jinja templates and JavaScript modules."""

import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined, select_autoescape

_IMPORT = re.compile(r'^import [^;]*"(\.[\w./]+)";\n', re.MULTILINE)


def rendered(template: Path, /, **values: Any) -> str:
    """An .html template escapes its values. Lone surrogates, as in a file's name, become "?"."""
    text = _environment(template.parent).get_template(template.name).render(values)
    return text.encode(errors="replace").decode()


@cache
def _environment(folder: Path) -> Environment:
    environment = Environment(
        loader=FileSystemLoader(folder),
        autoescape=select_autoescape(),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment


def bundled(*modules: Path, leaving_out: Iterable[Path] = ()) -> str:
    """JavaScript modules with those that they import written out in place, once each.

    They then share one scope, in which their top-level names must differ.
    """
    seen = {path.resolve() for path in leaving_out}

    def inlined(module: Path) -> str:
        if (module := module.resolve()) in seen:
            return ""
        seen.add(module)
        text = module.read_text("utf-8")
        imported = [inlined(module.parent / name) for name in _IMPORT.findall(text)]
        return "".join(imported) + _IMPORT.sub("", text)

    return "".join(map(inlined, modules))
