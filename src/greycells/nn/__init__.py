"""PyTorch modules that run on these kernels."""

try:
    import torch  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        'greycells.nn needs PyTorch. Install it with: pip install ".[torch]"', name="torch"
    ) from error

from greycells.nn.recurrent import Recurrent
from greycells.nn.stock import GRU, LSTM, RNN, GRUCell, LSTMCell, RNNCell, stock_copy

__all__ = ["GRU", "LSTM", "RNN", "GRUCell", "LSTMCell", "RNNCell", "Recurrent", "stock_copy"]
