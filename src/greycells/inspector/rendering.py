"""Put the template, the style, the script and the numbers together in one page."""

import re
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from greycells.inspector.packing import TRACES, packed

PAGE = Path(__file__).with_name("page")
_INDENT = re.compile(r"^ +", re.MULTILINE)
_IMPORT = re.compile(r'^import [^;]*"\./([\w.]+)";\n', re.MULTILINE)


def render(data: dict[str, Any]) -> str:
    environment = Environment(
        loader=FileSystemLoader(PAGE), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    style = "".join(path.read_text("utf-8") for path in sorted(PAGE.glob("*.css")))
    page = environment.get_template("report.html").render(
        **data,
        traces=data[TRACES],
        packed=packed(data),
        style=_INDENT.sub("", style),
        script=_INDENT.sub("", _with_imports("main.js", set())),
    )
    return page.encode(errors="replace").decode()  # a file's name may hold lone surrogates


def _with_imports(name: str, seen: set[str]) -> str:
    """A module with those that it imports written out in place, once each, so as to need no file.

    They then share one scope, in which their top-level names must differ.
    """
    if name in seen:
        return ""
    seen.add(name)
    return _IMPORT.sub(
        lambda found: _with_imports(found[1], seen), (PAGE / name).read_text("utf-8")
    )
