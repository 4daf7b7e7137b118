"""A whole graph: as a model of sequences if it has a time axis, and otherwise as one frame."""

from greycells.errors import InputError
from greycells.interop.from_onnx.file import OnnxFile
from greycells.interop.from_onnx.frames import as_frame, missing_options
from greycells.interop.from_onnx.interpreter import unknown_operators
from greycells.interop.from_onnx.sequences import as_sequences
from greycells.interop.from_onnx.signature import GraphOptions, Signature
from greycells.interop.limits import LimitError
from greycells.interop.refusals import is_caused_by
from greycells.interop.symbolic.assembly import Assembled

_NO_LAYERS = (
    "It has no RNN, GRU, LSTM or convolution that runs over time. If it loops over a Cell module, "
    "import its state dict."
)


def whole_graph(file: OnnxFile, options: GraphOptions | None) -> Assembled:
    """A refusal lists all that is wrong. It suggests no options to a caller that has none."""
    signature = Signature(file, options or GraphOptions())
    if isinstance(found := as_sequences(signature), Assembled):
        return found
    missing = missing_options(signature)
    reasons = list(missing) if options else []
    if found and found.is_over_free_time:
        reasons.insert(0, str(found.error))
    elif not missing:
        try:
            return as_frame(signature)
        except InputError as error:
            reasons.append(str(error))
    elif not options:
        reasons.append(str(found.error) if found else _NO_LAYERS)
    elif found and found.progress:
        reasons.append(f"Nor is it a model of sequences. {found.error}")
    if found and is_caused_by(found.error, LimitError):
        reasons.append("If its batch or its length is fixed and large, export it with free axes.")
    if unknown := unknown_operators(file):
        reasons.append(f"These operators cannot be imported: {', '.join(unknown)}.")
    raise InputError(" ".join(reasons))
