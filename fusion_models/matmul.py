"""Matrix products through oneDNN, which torch ships but does not use for float32 `linear`.

The default, MKL, leaves AVX-512 unused on AMD processors. Both work in full float32.
"""

import os
from typing import Any

import torch
from torch import Tensor, nn

# Compiling a kernel takes longer than most products, and the default cache forgets them too soon.
os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "8192")
_HAS_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
# Below this many multiplications, oneDNN's cost per call outweighs its speed.
_SMALLEST_GAIN = 1_000_000
# Up to this size, the transposed gradient that autograd makes costs less than a call into Python.
_SMALL_MATRIX = 4096


def _gains(inputs: Tensor, weight: Tensor) -> bool:
    work = inputs.numel() * weight.shape[-2]
    # A stack's products are made one by one and then copied together, which needs more work to pay.
    is_large = work >= _SMALLEST_GAIN * (2 * len(weight) if weight.ndim == 3 else 1)
    return is_large and _HAS_ONEDNN and inputs.is_cpu and inputs.dtype is torch.float32


def _onednn(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if not (weight.is_contiguous() or weight.mT.is_contiguous()):
        weight = weight.contiguous()  # for a matrix with gaps, oneDNN has only a very slow kernel
    return torch.ops.mkldnn._linear_pointwise.default(
        inputs, weight, bias if bias is None else bias.contiguous(), "none", [], ""
    )


def product(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`inputs @ weight.T + bias` outside autograd, for one matrix or a stack of them."""
    if weight.ndim == 2:
        return (_onednn if _gains(inputs, weight) else nn.functional.linear)(inputs, weight, bias)
    if _gains(inputs, weight):
        result = torch.stack([_onednn(*pair) for pair in zip(inputs.unbind(), weight.unbind(), strict=True)])
    else:
        result = torch.bmm(inputs, weight.mT)
    return result if bias is None else result.add_(bias.unsqueeze(1))


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(inputs, weight)
        return product(inputs, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight = ctx.saved_tensors
        for_inputs, for_weight, for_bias = ctx.needs_input_grad
        return (
            product(grad, weight.mT) if for_inputs else None,
            product(grad.mT, inputs.mT) if for_weight else None,
            grad.sum(-2) if for_bias else None,
        )


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`nn.functional.linear`; with a stack of weights [members, out, in], inputs are [members, rows, in]."""
    if weight.ndim == 3:
        if bias is not None and weight.numel() <= _SMALL_MATRIX * len(weight) and not _gains(inputs, weight):
            return torch.baddbmm(bias.unsqueeze(1), inputs, weight.mT)
        return _Linear.apply(inputs, weight, bias)
    if inputs.ndim == 1 or not _gains(inputs, weight):
        return nn.functional.linear(inputs, weight, bias)
    if inputs.ndim == 2:
        return _Linear.apply(inputs, weight, bias)
    return _Linear.apply(inputs.flatten(0, -2), weight, bias).unflatten(0, inputs.shape[:-1])


class _FastLinear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


def speed_up_linears(model: nn.Module) -> None:
    for module in model.modules():
        if type(module) is nn.Linear:
            module.__class__ = _FastLinear
