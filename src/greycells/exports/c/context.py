"""What a rule is given to write one stage with."""

from dataclasses import dataclass, field

from greycells.exports.c.source import Source, padded

EACH_STEP = "for (int t = 0; t < steps; t++)"


@dataclass
class StageContext:
    """A stage is a function that takes `steps` steps, at most MODEL_BLOCK.

    Its rows are arrays of whole vectors, and it must fill its own to the last whole vector.

    name:    the function's, with which those of its constants begin
    sources: the rows that it reads, by their sources' numbers; it writes to `out`
    states:  the array of floats for each of its states, which lasts from call to call
    """

    name: str
    weights: str
    constants: Source
    sources: dict[int, str]
    states: list[str]
    body: Source = field(default_factory=Source)
    summary: str = ""  # for the function's comment
    floats: int = 0  # on the stack
    floats_for_each_step: int = 0  # on the stack too, where blocks are longer than one step
    multiply_adds: int = 0  # in a step

    def local(self, name: str, width: int, outer: str = "") -> str:
        """Declare a row of whole vectors on the stack, or with `outer` sizes an array of them."""
        self.body.line(f"float {name}{outer}[{padded(width)}] MODEL_ALIGNED;")
        self.floats += width
        return name

    def skip_unless(self, due: int | None) -> None:
        """In the loop over steps."""
        if due is not None:
            self.body.line(f"if ({self.sources[due]}[t][0] <= 0) continue;")
