"""The operations that a graph is made of. Each is defined once, beside those like it."""

from greycells.networks.operations.attention import Attention
from greycells.networks.operations.bags import BagSlice, TfIdf
from greycells.networks.operations.base import Operation
from greycells.networks.operations.convolution import Convolution, Stride
from greycells.networks.operations.dropout import Dropout
from greycells.networks.operations.elementwise import Constant, Elementwise, Vector
from greycells.networks.operations.embedding import Embedding, SkipZeros
from greycells.networks.operations.features import Concat, Repeat, Slice, Sum
from greycells.networks.operations.frame import Frame
from greycells.networks.operations.inputs import Input, Rescale, Standardize
from greycells.networks.operations.linear import Linear
from greycells.networks.operations.log_mel import LogMel
from greycells.networks.operations.masking import HoldSteps, KeptSteps, TakeSteps
from greycells.networks.operations.normalisation import Norm, Softmax
from greycells.networks.operations.pooling import Pool
from greycells.networks.operations.recurrent import Recurrence
from greycells.networks.operations.states import FinalState, StartedRecurrence
from greycells.networks.operations.taps import Taps
from greycells.networks.operations.time import Broadcast, Flatten, Flip, Last, Tail, Unflatten

__all__ = [
    "Attention", "BagSlice", "Broadcast", "Concat", "Constant", "Convolution", "Dropout",
    "Elementwise", "Embedding", "FinalState", "Flatten", "Flip", "Frame", "HoldSteps", "Input",
    "KeptSteps", "Last", "Linear", "LogMel", "Norm", "Operation", "Pool", "Recurrence", "Repeat",
    "Rescale", "SkipZeros", "Slice", "Softmax", "Standardize", "StartedRecurrence", "Stored",
    "Stride", "Sum", "Tail", "TakeSteps", "Taps", "TfIdf", "Unflatten", "Vector",
]  # fmt: skip

# Those that a model file may hold. Losses join a graph only to train it.
Stored = (
    (Input | Standardize | LogMel | Rescale | Vector | Constant)
    | (BagSlice | TfIdf)
    | (Embedding | SkipZeros | Linear | Convolution | Stride | Recurrence | Attention)
    | (Elementwise | Norm | Softmax | Dropout | Slice | Concat | Repeat | Sum | Frame)
    | (Pool | Last | Tail | Flatten | Unflatten | Flip | Broadcast)
    | (Taps | KeptSteps | TakeSteps | HoldSteps | StartedRecurrence | FinalState)
)
