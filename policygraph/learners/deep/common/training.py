"""Gradient updates with a divergence guard."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from policygraph.errors import PolicyGraphError


class DivergenceError(PolicyGraphError, ArithmeticError):
    """A loss is no longer finite, or has grown without bound."""


@dataclass(frozen=True)
class AdamConfig:
    """Constants of the optimizer.

    Attributes:
        beta2: The decay of the second moment. Empirical: training runs are too short for 0.999.
        epsilon: The default of Kingma and Ba (2015).
        weight_decay: Too small to affect training. Without it the moments of an unused weight decay
            into subnormal numbers, on which CPUs are slow.
        max_loss: Inputs and targets are scaled to about 1, so a larger loss has diverged.
    """

    beta2: float = 0.99
    epsilon: float = 1e-8
    weight_decay: float = 1e-14
    max_loss: float = 1e7


_CONFIG = AdamConfig()


class GuardedAdam:
    """Adam (Kingma and Ba, 2015) that refuses a diverged loss before it changes any weight.

    It calls the function behind `torch.optim.Adam(fused=True)`. The class itself imports torch's
    compiler, which takes longer than learning a small task.

    Args:
        name: What is trained, for error messages.
        parameters: The tensors to train, by their keys in saved files.
        beta1: The decay of the first moment.

    Attributes:
        first_moments: Adam's moving average of each parameter's gradient.
        second_moments: The same of the squared gradient.
    """

    def __init__(self, name: str, parameters: Mapping[str, Tensor], beta1: float = 0.9) -> None:
        self.name = name
        self.parameters = dict(parameters)
        self.beta1 = beta1
        self.first_moments = [torch.zeros_like(tensor) for tensor in parameters.values()]
        self.second_moments = [torch.zeros_like(tensor) for tensor in parameters.values()]
        self._steps = [tensor.new_zeros(()) for tensor in parameters.values()]

    @property
    def step_count(self) -> int:
        """The number of updates so far."""
        return int(self._steps[0])

    @step_count.setter
    def step_count(self, step_count: int) -> None:
        for step in self._steps:
            step.fill_(step_count)

    def step(self, loss: Tensor, learning_rate: float) -> None:
        """Make one update that lowers `loss`.

        Raises:
            DivergenceError: `loss` has diverged. No weight was changed.
        """
        self.check_loss(loss)
        parameters = list(self.parameters.values())
        gradients = torch.autograd.grad(loss, parameters, materialize_grads=True)
        with torch.no_grad():
            adam(
                params=parameters,
                # The fused kernel needs each gradient in the memory layout of its parameter.
                grads=[gradient.contiguous() for gradient in gradients],
                exp_avgs=self.first_moments,
                exp_avg_sqs=self.second_moments,
                max_exp_avg_sqs=[],
                state_steps=self._steps,
                fused=True,
                amsgrad=False,
                beta1=self.beta1,
                beta2=_CONFIG.beta2,
                lr=learning_rate,
                weight_decay=_CONFIG.weight_decay,
                eps=_CONFIG.epsilon,
                maximize=False,
            )

    def check_loss(self, loss: Tensor) -> None:
        """Raise `DivergenceError` if `loss` is NaN or larger than `AdamConfig.max_loss`."""
        value = loss.item()
        if not abs(value) < _CONFIG.max_loss:
            raise DivergenceError(
                f"The loss of the {self.name} diverged to {value:.3g}. The last good front is "
                "kept. Lower its learning_rate in the settings."
            )


@contextlib.contextmanager
def roll_back_on_divergence(network: nn.Module, *optimizers: GuardedAdam) -> Iterator[None]:
    """Enable gradients, and restore `network` and `optimizers` if a `DivergenceError` is raised."""
    tensors = list(network.state_dict().values())
    for optimizer in optimizers:
        tensors += optimizer.first_moments + optimizer.second_moments
    backups = [tensor.clone() for tensor in tensors]
    step_counts = [optimizer.step_count for optimizer in optimizers]
    try:
        with torch.enable_grad():
            yield
    except DivergenceError:
        for tensor, backup in zip(tensors, backups, strict=True):
            tensor.copy_(backup)
        for optimizer, step_count in zip(optimizers, step_counts, strict=True):
            optimizer.step_count = step_count
        raise
