"""Put the template, the style, the script and the numbers together in one page."""

import re
from pathlib import Path
from typing import Any

from greycells.inspector.packing import TRACES, packed
from greycells.templating import bundled, rendered

PAGE = Path(__file__).with_name("page")
_INDENT = re.compile(r"^ +", re.MULTILINE)


def render(data: dict[str, Any]) -> str:
    style = "".join(path.read_text("utf-8") for path in sorted(PAGE.glob("*.css")))
    return rendered(
        PAGE / "report.html",
        **data,
        traces=data[TRACES],
        packed=packed(data),
        style=_INDENT.sub("", style),
        script=_INDENT.sub("", bundled(PAGE / "main.js")),
    )
