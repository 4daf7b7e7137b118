"""Stay one node of a torch.fx graph, as torch.nn's own modules do."""

from typing import Any

import torch
from torch.fx import Proxy, Tracer


class Leaf(torch.nn.Module):
    """torch.fx would trace into any module from outside torch.nn, but cannot follow the kernels."""

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        for value in (*arguments, *options.values()):
            if isinstance(value, Proxy) and isinstance(tracer := value.tracer, Tracer):
                name = tracer.path_of_module(self)
                return tracer.create_proxy("call_module", name, arguments, options)
        return super().__call__(*arguments, **options)
