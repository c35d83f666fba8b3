"""Adam for a stacked model, with a learning rate and weight decay per member."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from fusion_models.training.stacking import StackedProjection

_SLOTS = ("value", "exp_avg", "exp_avg_sq")


class StackedAdam:
    """Keeps each member's small parameters in one row, so that its update is one call on a few tensors."""

    def __init__(self, model: nn.Module) -> None:
        named = dict(model.named_parameters())
        wide = {id(layer.linear.weight) for layer in model.modules() if isinstance(layer, StackedProjection)}
        self.wide = [name for name, parameter in named.items() if id(parameter) in wide]
        self.narrow = [name for name in named if name not in self.wide]
        self.parameters = [named[name] for name in self.wide + self.narrow]

        values = [named[name].detach() for name in self.wide]
        if self.narrow:
            values.append(torch.cat([named[name].detach().flatten(1) for name in self.narrow], dim=1))
        self.blocks = {slot: values if slot == "value" else [torch.zeros_like(v) for v in values] for slot in _SLOTS}
        self.by_member = [list(zip(*(block.unbind() for block in self.blocks[slot]), strict=True)) for slot in _SLOTS]
        self.steps = torch.zeros((), device=values[0].device)
        for name, view in self.views("value").items():
            named[name].data = view

    def views(self, slot: str) -> dict[str, Tensor]:
        """Per parameter, [members, ...]."""
        blocks, narrow = self.blocks[slot], self.parameters[len(self.wide) :]
        parts = blocks[-1].split([parameter[0].numel() for parameter in narrow], dim=1) if narrow else ()
        views = [part.view(parameter.shape) for part, parameter in zip(parts, narrow, strict=True)]
        return dict(zip(self.wide + self.narrow, blocks[: len(self.wide)] + views, strict=True))

    def step(self, loss: Tensor, rates: Sequence[float], decays: Sequence[float]) -> None:
        gradients = torch.autograd.grad(loss, self.parameters)
        blocks = [gradient.contiguous() for gradient in gradients[: len(self.wide)]]
        if self.narrow:
            blocks.append(torch.cat([gradient.flatten(1) for gradient in gradients[len(self.wide) :]], dim=1))
        self.steps += 1
        steps = [self.steps] * len(blocks)
        per_member = zip(*self.by_member, zip(*(block.unbind() for block in blocks), strict=True), strict=True)
        for (values, first, second, gradient), rate, decay in zip(per_member, rates, decays, strict=True):
            torch._fused_adam_(
                values, gradient, first, second, [], steps,
                lr=rate, beta1=0.9, beta2=0.999, weight_decay=decay, eps=1e-8, amsgrad=False, maximize=False,
            )  # fmt: skip
