"""A page that holds a model's module, and the controls that suit what the model reads."""

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from greycells.exports.javascript.module import FOLDER, can_write, module_text, scripts
from greycells.exports.streamed import Streamed


def page_text(model: Streamed, title: str) -> str:
    panels = _panels(model)
    environment = Environment(
        loader=FileSystemLoader(FOLDER / "page"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    own = scripts("page/controls.js", *(f"page/{panel}.js" for panel in panels))
    return environment.get_template("page.html").render(
        title=title, model=model, panels=panels, script=f"{module_text(model)}\n{own}"
    )


def _panels(model: Streamed) -> list[str]:
    """An imported effect may not say that it is one, so a network of its shape gets both."""
    if can_write(model):
        return ["text"]
    if model.tokens or model.labels or model.input_size not in (1, model.output_size):
        return ["rows"]
    if model.metadata.get("sample_rate"):
        return ["sound"]
    return ["sound", "rows"] if model.output_size == 1 and not model.takes_missing else ["rows"]
