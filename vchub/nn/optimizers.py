"""Muon for training, and a minimal Adam for speaker adaptation at inference time."""

from collections.abc import Iterable
from typing import override

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from vchub.nn.devices import get_fastest_dtype

ADAMW_BETAS = (0.8, 0.99)
MUON_MOMENTUM = 0.9
MUON_WEIGHT_DECAY = 0.05
MIN_MUON_DIMENSION = 64
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
NEWTON_SCHULZ_STEPS = 5
ADAM_UPDATE_RMS = 0.2  # Muon's updates are scaled to AdamW's, so that they share a learning rate.


class Muon(torch.optim.Optimizer):
    """Muon (Jordan et al., 2024), which updates each matrix along its orthogonalized momentum.

    `torch.optim.Muon` always computes in bfloat16, which is far slower on a CPU that emulates it.
    """

    def __init__(self, matrices: Iterable[Tensor], learning_rate: float) -> None:
        super().__init__([{"params": list(matrices)}], {"lr": learning_rate})  # It may be empty.

    @override
    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        [group] = self.param_groups
        learning_rate = group["lr"]
        for matrix in group["params"]:
            gradient = matrix.grad
            if gradient is None:
                continue
            momentum = self.state[matrix].setdefault("momentum_buffer", torch.zeros_like(gradient))
            momentum.lerp_(gradient, 1 - MUON_MOMENTUM)
            update = _orthogonalize(gradient.lerp(momentum, MUON_MOMENTUM))  # Nesterov momentum.
            matrix.mul_(1 - learning_rate * MUON_WEIGHT_DECAY)
            matrix.add_(update, alpha=-learning_rate * ADAM_UPDATE_RMS * max(matrix.shape) ** 0.5)


def _orthogonalize(matrix: Tensor) -> Tensor:
    """Approximate the nearest semi-orthogonal matrix, by quintic Newton-Schulz iteration."""
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalize(matrix.T).T
    linear, cubic, quintic = NEWTON_SCHULZ_COEFFICIENTS
    x = matrix.to(get_fastest_dtype(matrix.device))
    x = x / x.norm().clamp_min(1e-7)
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = x @ x.T
        x = x.addmm(gram.addmm(gram, gram, beta=cubic, alpha=quintic), x, beta=linear)
    return x


def create_muon_optimizers(network: nn.Module, learning_rate: float) -> list[torch.optim.Optimizer]:
    """Return Muon for the weight matrices of `network`, and AdamW for its other parameters.

    On matrices, Muon needs far fewer steps than AdamW.
    """
    matrices: list[Tensor] = []
    other_parameters: list[Tensor] = []
    for parameter in network.parameters():
        if parameter.ndim == 2 and min(parameter.shape) >= MIN_MUON_DIMENSION:
            matrices.append(parameter)
        else:
            other_parameters.append(parameter)
    return [
        Muon(matrices, learning_rate),
        torch.optim.AdamW(other_parameters, learning_rate, ADAMW_BETAS, weight_decay=0, fused=True),
    ]


class FunctionalAdam:
    """PyTorch's fused Adam update, without the `torch.optim.Optimizer` class.

    That class imports `torch._dynamo` on first use. With torch 2.16, `torch.optim.Adam` thus adds
    1.9 s of CPU time and 175 MB to each process that adapts a voice; later steps cost the same.
    """

    def __init__(self, parameters: Iterable[Tensor]) -> None:
        self.parameters = list(parameters)
        self.first_moments = [torch.zeros_like(parameter) for parameter in self.parameters]
        self.second_moments = [torch.zeros_like(parameter) for parameter in self.parameters]
        self.step_counts = [parameter.new_zeros(()) for parameter in self.parameters]

    @torch.no_grad()
    def step(self, loss: Tensor, learning_rate: float) -> None:
        """Differentiate `loss`, and update the parameters."""
        gradients = torch.autograd.grad(loss, self.parameters)
        adam(
            self.parameters,
            [gradient.contiguous() for gradient in gradients],
            exp_avgs=self.first_moments,
            exp_avg_sqs=self.second_moments,
            max_exp_avg_sqs=[],
            state_steps=self.step_counts,
            fused=True,
            lr=learning_rate,
            beta1=ADAMW_BETAS[0],
            beta2=ADAMW_BETAS[1],
            eps=1e-8,
            weight_decay=0,
            amsgrad=False,
            maximize=False,
        )
