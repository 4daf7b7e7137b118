"""A page that holds a model's module, and the controls that suit what the model reads."""

from pathlib import Path

from greycells.exports.javascript.module import RUNTIME, can_generate, module_text
from greycells.exports.streamed import Streamed
from greycells.templating import bundled, rendered

PAGE = Path(__file__).with_name("page")


def page_text(model: Streamed, title: str) -> str:
    panels = _panels(model)
    controls = bundled(*(PAGE / f"{panel}.js" for panel in panels), leaving_out=RUNTIME.iterdir())
    script = f"{module_text(model)}\n{controls}"
    return rendered(PAGE / "page.html", title=title, model=model, panels=panels, script=script)


def _panels(model: Streamed) -> list[str]:
    """An imported effect may not say that it is one, so a network of its shape gets both."""
    if can_generate(model):
        return ["text"]
    if model.tokens or model.labels or model.input_size not in (1, model.output_size):
        return ["rows"]
    if model.metadata.get("sample_rate"):
        return ["sound"]
    return ["sound", "rows"] if model.output_size == 1 and not model.takes_missing else ["rows"]
