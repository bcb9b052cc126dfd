"""Building blocks of the networks: layers, input scaling, seeding and devices."""

import contextlib
import copy
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from policygraph.errors import InputError
from policygraph.utils.arrays import FloatArray


class Network(nn.Module):
    """A module that knows its device, and gives its tensors literal names for saved files."""

    _device_marker: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("_device_marker", torch.zeros(0), persistent=False)

    @property
    def device(self) -> torch.device:
        """The device of the parameters."""
        return self._device_marker.device

    def to_tensor(self, array: Any) -> Tensor:
        """Return `array` as a tensor of the same dtype on the network's device."""
        return torch.as_tensor(array, device=self.device)

    def copy_frozen(self) -> Self:
        """Return a copy that later training does not change."""
        return copy.deepcopy(self).requires_grad_(False)

    def get_saved_parts(self) -> Mapping[str, Tensor | nn.Module]:
        """Return each tensor and submodule under its key in saved files."""
        raise NotImplementedError

    def get_named_tensors(self) -> dict[str, Tensor]:
        """Return every parameter and buffer under its dotted key in saved files."""
        tensors = {}
        for key, part in self.get_saved_parts().items():
            if isinstance(part, Tensor):
                tensors[key] = part
                continue
            if isinstance(part, Network):
                nested = part.get_named_tensors()
            else:
                nested = part.state_dict(keep_vars=True)
            tensors |= {f"{key}.{name}": tensor for name, tensor in nested.items()}
        return tensors

    def get_named_parameters(self) -> dict[str, Tensor]:
        """Return the trainable part of `get_named_tensors`."""
        tensors = self.get_named_tensors()
        return {key: tensor for key, tensor in tensors.items() if isinstance(tensor, nn.Parameter)}


@dataclass(frozen=True)
class ScalerConfig:
    """Constants of `InputScaler`. All are empirical.

    Attributes:
        max_fourier_input_size: Wider inputs get no Fourier features.
        max_scaled_magnitude: An input is refitted if a scaled value exceeds this.
        min_scaled_range: An input is refitted if its scaled values span less than this.
    """

    max_fourier_input_size: int = 16
    max_scaled_magnitude: float = 1.5
    min_scaled_range: float = 0.7


_CONFIG = ScalerConfig()


class InputScaler(Network):
    """Maps the range of the data to [-1, 1], and appends Fourier features (Tancik et al., 2020).

    Args:
        input_size: The number of inputs.
        frequency_count: The number of frequencies, each twice the previous one.
        use_asinh: Whether to compress large values first, as returns and horizons need.

    Attributes:
        output_size: The number of features that `forward` returns.
        low: The minimum of each input in the last call of `fit`; `high` is the maximum.
    """

    asinh_unit: Tensor
    center: Tensor
    radius: Tensor
    low: Tensor
    high: Tensor
    frequencies: Tensor

    def __init__(
        self, input_size: int, frequency_count: int = 0, *, use_asinh: bool = False
    ) -> None:
        super().__init__()
        if input_size > _CONFIG.max_fourier_input_size:
            frequency_count = 0
        self.use_asinh = use_asinh
        self.output_size = input_size * (1 + 2 * frequency_count)
        # low > high marks a scaler that has not been fitted.
        initial_values = {"asinh_unit": 1, "center": 0, "radius": 1, "low": 1, "high": -1}
        for name, value in initial_values.items():
            self.register_buffer(name, torch.full((input_size,), value, dtype=torch.float64))
        exponents = torch.arange(frequency_count, dtype=torch.float32)
        self.register_buffer("frequencies", math.pi * 2.0**exponents)

    def get_saved_parts(self) -> Mapping[str, Tensor]:
        return {
            "asinh_unit": self.asinh_unit,
            "center": self.center,
            "radius": self.radius,
            "low": self.low,
            "high": self.high,
            "frequencies": self.frequencies,
        }

    def fit(self, data: FloatArray) -> None:
        """Fit to `data`, of shape (n, input_size).

        A new scale invalidates what the network has learned, so one that roughly fits is kept.
        """
        values = torch.as_tensor(data, dtype=torch.float64, device=self.device)
        is_unfitted = self.low > self.high
        self.low = values.amin(0)
        self.high = values.amax(0)
        bounds = torch.stack([self.low, self.high])
        low, high = self.scale(bounds)
        is_too_wide = torch.maximum(-low, high) > _CONFIG.max_scaled_magnitude
        is_too_narrow = (high > low) & (high - low < _CONFIG.min_scaled_range)
        is_stale = is_unfitted | is_too_wide | is_too_narrow
        if self.use_asinh:
            median_magnitude = values.abs().where(values != 0, math.nan).nanmedian(0).values
            unit = (median_magnitude / 2).nan_to_num(1)
            self.asinh_unit = torch.where(is_stale, unit, self.asinh_unit)
        low, high = self._compress(bounds)
        self.center = torch.where(is_stale, (low + high) / 2, self.center)
        self.radius = torch.where(is_stale & (high > low), (high - low) / 2, self.radius)

    def scale(self, values: Tensor) -> Tensor:
        """Return `values` mapped to about [-1, 1], as float32."""
        return ((self._compress(values) - self.center) / self.radius).float()

    def unscale(self, scaled: Tensor) -> Tensor:
        """Invert `scale`."""
        values = scaled.double() * self.radius + self.center
        return values.sinh() * self.asinh_unit if self.use_asinh else values

    def forward(self, values: Tensor) -> Tensor:
        """Map inputs of shape (n, input_size) to features of shape (n, output_size)."""
        scaled = self.scale(values)
        if not len(self.frequencies):
            return scaled
        angles = (scaled[:, :, None] * self.frequencies).flatten(1)
        return torch.cat([scaled, angles.sin(), angles.cos()], 1)

    def _compress(self, values: Tensor) -> Tensor:
        return (values / self.asinh_unit).asinh() if self.use_asinh else values


def build_linear(input_size: int, output_size: int, *, bias: bool = True) -> nn.Linear:
    """Build a float32 linear layer, whatever torch's default dtype is."""
    return nn.Linear(input_size, output_size, bias=bias, dtype=torch.float32)


def build_mlp(*layer_sizes: int) -> nn.Sequential:
    """Build a multilayer perceptron with ReLU activations and a linear output."""
    layers: list[nn.Module] = []
    for input_size, output_size in pairwise(layer_sizes):
        layers += [build_linear(input_size, output_size), nn.ReLU()]
    return nn.Sequential(*layers[:-1])


def to_float_array(tensor: Tensor) -> FloatArray:
    """Return a float64 copy of `tensor` on the CPU."""
    return np.array(tensor.cpu().numpy(), float)


@contextlib.contextmanager
def seed_initialization(rng: np.random.Generator) -> Iterator[None]:
    """Seed the initial weights of new layers from `rng`, and restore torch's generator after."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(rng.integers(2**63)))
        yield


@contextlib.contextmanager
def use_one_thread() -> Iterator[None]:
    """Limit torch to one thread: more slow these small networks down, and change their results."""
    thread_count = torch.get_num_threads()
    if thread_count > 1:
        torch.set_num_threads(1)
    try:
        yield
    finally:
        if thread_count > 1:
            torch.set_num_threads(thread_count)


def resolve_device(device: str | torch.device) -> torch.device:
    """Return `device` as a `torch.device`.

    Raises:
        InputError: torch cannot allocate float64 tensors on it.
    """
    try:
        return torch.zeros(1, dtype=torch.float64, device=device).device
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        raise InputError(
            f"device is {device!r}, which torch cannot use here ({error}). Give 'cpu', or 'cuda' "
            "with a GPU and a CUDA build of torch."
        ) from None
