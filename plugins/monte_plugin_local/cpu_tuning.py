"""Makes a model quicker on a CPU, without changing its weights or what it computes."""

import os
from typing import Any

import torch

from monte_plugin_local.cores import core_limit

_WORTH_A_COPY = 100
"""Up to so many rows, the quicker product pays for putting its result back in order."""
_LANES = 8
"""Rows are padded to a multiple of this. Unpadded, 31 rows take half as long again as 32."""


class _Linear(torch.nn.Linear):  # type: ignore[misc]
    any_order = False
    """Whether what reads the result works element by element."""

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        rows = inputs.numel() // self.in_features
        gains = rows > 1 and (self.any_order or rows <= _WORTH_A_COPY)
        if not (gains and inputs.is_cpu and inputs.dtype == torch.float32):
            return super().forward(inputs)
        flat = inputs.reshape(rows, -1)
        if rows > _LANES // 2 and rows % _LANES:
            flat = torch.nn.functional.pad(flat, (0, 0, 0, -rows % _LANES))
        # This way round, the threads divide the weights between them. Otherwise each reads them all.
        product = (self.weight @ flat.T).T[:rows]
        product = product if self.any_order else product.contiguous()
        return (product if self.bias is None else product + self.bias).view(*inputs.shape[:-1], -1)


def tune(model: Any) -> None:
    for name, module in model.named_modules():
        if type(module) is torch.nn.Linear:
            module.__class__ = _Linear
            module.any_order = name.endswith(("mlp.gate_proj", "mlp.up_proj"))
    if "OMP_NUM_THREADS" not in os.environ and (limit := core_limit()):
        torch.set_num_threads(min(limit, torch.get_num_threads()))
