"""The networks that the TD learners share: observation features and conditioned perceptrons."""

import copy
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from policygraph.errors import InputError
from policygraph.learners.deep.common.encoding import ObservationEncoder
from policygraph.learners.deep.common.networks import Network, build_linear
from policygraph.learners.deep.td.observations import ArrayEncoder


@dataclass(frozen=True)
class NetworkConfig:
    """Constants of the networks. All are empirical.

    Attributes:
        min_deviation_fraction: An input's scale is at least this fraction of its range, so that a
            rare value does not become a huge input.
        max_periodic_input_size: Wider observations get no periodic features.
        integer_periods: The periods of those features, which tell neighboring integers apart.
        continuous_periods: The same for other observations, in standard deviations.
        channel_counts: The output channels of each convolution, which halves the image's side.
        image_feature_count: The features of an image.
        output_gain: Scales the initial output layer, so that training starts near zero.
    """

    min_deviation_fraction: float = 0.125
    max_periodic_input_size: int = 8
    integer_periods: tuple[float, ...] = (4.0, 9.0)
    continuous_periods: tuple[float, ...] = (1.3, 3.0)
    channel_counts: tuple[int, ...] = (16, 32, 32)
    image_feature_count: int = 64
    output_gain: float = 0.1


_CONFIG = NetworkConfig()


class ImageNetwork(Network):
    """A small convolutional network, with the normalized output of SAC+AE (Yarats et al., 2021).

    Args:
        shape: The shape of an image: (height, width), or with the channels first or last.
        scale: The factor that brings pixels to about [0, 1].
    """

    def __init__(self, shape: tuple[int, ...], scale: float) -> None:
        super().__init__()
        self._scale = scale
        channel_count, height, width = _move_channels_first(torch.empty(1, *shape)).shape[1:]
        layers: list[nn.Module] = []
        for input_count, output_count in pairwise((channel_count, *_CONFIG.channel_counts)):
            layers.append(nn.Conv2d(input_count, output_count, 3, 2, 1, dtype=torch.float32))
            layers.append(nn.ReLU())
            height = math.ceil(height / 2)
            width = math.ceil(width / 2)
        feature_count = _CONFIG.image_feature_count
        self.layers = nn.Sequential(
            *layers,
            nn.Flatten(),
            build_linear(_CONFIG.channel_counts[-1] * height * width, feature_count),
            nn.LayerNorm(feature_count, dtype=torch.float32),
            nn.Tanh(),
        )

    def get_saved_parts(self) -> Mapping[str, nn.Module]:
        return {"layers": self.layers}

    def forward(self, images: Tensor) -> Tensor:
        """Map images of shape (n, *shape) to features of shape (n, features)."""
        features: Tensor = self.layers(_move_channels_first(images) * self._scale)
        return features


def _move_channels_first(images: Tensor) -> Tensor:
    if images.dim() == 3:
        return images[:, None]
    return images if images.shape[1] < images.shape[3] else images.permute(0, 3, 1, 2)


class FeatureNetwork(Network):
    """Maps encoded observations to features: standardized, or from an extractor.

    Args:
        encoder: The encoding of the observations.
        extractor: A user's module, which is copied. It maps float32 observations of shape
            (n, *shape) to (n, features), and always runs in evaluation mode.

    Attributes:
        output_size: The number of features.
        is_discrete: Whether the observations are vectors of integers.

    Raises:
        InputError: `extractor` does not accept such observations, or returns another shape.
    """

    mean: Tensor
    deviation: Tensor
    frequencies: Tensor

    def __init__(self, encoder: ObservationEncoder, extractor: nn.Module | None = None) -> None:
        super().__init__()
        self._shape = encoder.layout[1] if encoder.layout[0] == "numbers" else (encoder.size,)
        self.extractor = None if extractor is None else copy.deepcopy(extractor).cpu().eval()
        if isinstance(encoder, ArrayEncoder):
            self._shape = encoder.shape
            if extractor is None:
                scale = 1 / 255 if encoder.dtype == "uint8" else 1.0
                self.extractor = ImageNetwork(encoder.shape, scale)
        input_size = encoder.size if self.extractor is None else 0
        self.is_discrete = bool(len(encoder.is_integer) and encoder.is_integer.all())
        periods = _CONFIG.integer_periods if self.is_discrete else _CONFIG.continuous_periods
        if encoder.layout[0] == "one-hot" or input_size > _CONFIG.max_periodic_input_size:
            periods = ()
        self.register_buffer("mean", torch.zeros(input_size, dtype=torch.float32))
        self.register_buffer("deviation", torch.ones(input_size, dtype=torch.float32))
        self.register_buffer("frequencies", math.tau / torch.tensor(periods, dtype=torch.float32))
        self.output_size = self._count_features(encoder.size)

    def get_saved_parts(self) -> Mapping[str, Tensor | nn.Module]:
        if self.extractor is None:
            return {"mean": self.mean, "deviation": self.deviation}
        return {"extractor": self.extractor}

    def fit(self, observations: Tensor) -> None:
        """Standardize by the statistics of `observations`, unless there is an extractor."""
        if self.extractor is None:
            values = observations.float()
            floor = _CONFIG.min_deviation_fraction * (values.amax(0) - values.amin(0))
            self.mean.copy_(values.mean(0))
            self.deviation.copy_(values.std(0, correction=0).maximum(floor).where(floor > 0, 1))

    def forward(self, observations: Tensor) -> Tensor:
        """Map encoded observations of shape (n, size) to features of shape (n, output_size)."""
        values = observations.float()
        if self.extractor is not None:
            features: Tensor = self.extractor(values.view(-1, *self._shape))
            return features
        standardized = (values - self.mean) / self.deviation
        if not len(self.frequencies):
            return standardized
        phases = values if self.is_discrete else standardized
        angles = (phases[:, :, None] * self.frequencies).flatten(1)
        return torch.cat([standardized, angles.sin(), angles.cos()], 1)

    def _count_features(self, observation_size: int) -> int:
        requirement = f"feature_extractor must map float32 {(2, *self._shape)} to (2, features)"
        try:
            with torch.no_grad():
                features = self(torch.zeros(2, observation_size))
        except (RuntimeError, TypeError, ValueError) as error:
            raise InputError(f"{requirement}, but it raised: {error}") from error
        if not isinstance(features, Tensor) or features.dim() != 2 or len(features) != 2:
            raise InputError(f"{requirement}, got {getattr(features, 'shape', type(features))}.")
        return features.shape[1]


class ConditionedPerceptron(Network):
    """A perceptron with two normalized hidden layers, each of which also reads a condition.

    Layer normalization bounds a critic's extrapolation (Ball et al., 2023).

    Args:
        input_size: The number of inputs.
        condition_size: The length of the condition.
        output_size: The number of outputs.
        hidden_size: The width of the hidden layers.
    """

    def __init__(
        self, input_size: int, condition_size: int, output_size: int, *, hidden_size: int
    ) -> None:
        super().__init__()
        shapes = [
            (hidden_size, input_size + condition_size),
            (hidden_size, hidden_size + condition_size),
            (output_size, hidden_size),
        ]
        # A plain list, since calling a module costs as much as a small product.
        self._layers: list[tuple[Tensor, Tensor]] = []
        for index, (row_count, column_count) in enumerate(shapes):
            layer = build_linear(column_count, row_count)
            for name, parameter in layer.named_parameters():
                self.register_parameter(f"{name}_{index}", parameter)
            self._layers.append((layer.weight, layer.bias))
        self.scale_outputs(torch.full((output_size,), _CONFIG.output_gain, dtype=torch.float32))

    def get_saved_parts(self) -> Mapping[str, Tensor]:
        return dict(self.named_parameters())

    def forward(self, inputs: Tensor, condition: Tensor) -> Tensor:
        """Map (n, input_size) and (n, condition_size) to (n, output_size)."""
        hidden = inputs
        for weight, bias in self._layers[:-1]:
            hidden = functional.linear(torch.cat([hidden, condition], 1), weight, bias)
            hidden = torch.layer_norm(hidden, bias.shape).relu_()
        return functional.linear(hidden, *self._layers[-1])

    def scale_outputs(self, factors: Tensor) -> None:
        """Multiply each output by its factor, as PopArt does when its unit changes."""
        weight, bias = self._layers[-1]
        weight.detach().mul_(factors[:, None])
        bias.detach().mul_(factors)


def update_targets(pairs: Iterable[tuple[Tensor, Tensor]], rate: float) -> None:
    """Move the first tensor of each pair toward the second by the fraction `rate`."""
    target_tensors, tensors = zip(*pairs, strict=True)
    with torch.no_grad():
        torch._foreach_lerp_(target_tensors, tensors, rate)
