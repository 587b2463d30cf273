"""The 3D LinkNet of deepbet (Fisch et al. 2024), for inference."""

from importlib.resources import files

import torch
from safetensors.torch import load
from torch import Tensor, nn


def load_network(name: str) -> LinkNet:
    """Load `weights/<name>.safetensors`, where `name` is `localization` or `segmentation`."""
    weights = load((files(__package__) / "weights" / f"{name}.safetensors").read_bytes())
    with torch.device("meta"):  # Skips the random initialisation.
        network = LinkNet()
    network.load_state_dict({key: value.float() for key, value in weights.items()}, assign=True)
    return network.to(memory_format=torch.channels_last_3d).eval()


class LinkNet(nn.Module):
    """Map images (N, 1, X, Y, Z) to background and brain logits (N, 2, X, Y, Z).

    X, Y and Z must be multiples of 32.
    """

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(
            *_make_convolution(1, 16, 7, stride=2), nn.ReLU(True), nn.MaxPool3d(3, 2, 1)
        )
        levels = [(16, 16, 1), (16, 32, 2), (32, 64, 2), (64, 128, 2)]
        self.encoders = nn.ModuleList(
            nn.Sequential(ResidualBlock(narrow, wide, stride), ResidualBlock(wide, wide, 1))
            for narrow, wide, stride in levels
        )
        self.decoders = nn.ModuleList(
            _make_decoder(wide, narrow, stride) for narrow, wide, stride in reversed(levels)
        )
        self.head = nn.Sequential(
            *_make_transposed_convolution(16, 8, stride=2),
            nn.ReLU(True),
            *_make_convolution(8, 8, 3),
            nn.ReLU(True),
            nn.ConvTranspose3d(8, 2, 2, stride=2),
        )

    def forward(self, images: Tensor) -> Tensor:
        features, skip_connections = self.stem(images), []
        for encoder in self.encoders:
            skip_connections.append(features)
            features = encoder(features)
        for decoder in self.decoders:
            features = decoder(features) + skip_connections.pop()
        return self.head(features)


class ResidualBlock(nn.Module):
    def __init__(self, in_channels: int, out_channels: int, stride: int) -> None:
        super().__init__()
        self.shortcut = nn.Sequential(
            *(_make_convolution(in_channels, out_channels, 1, stride) if stride > 1 else ())
        )
        self.body = nn.Sequential(
            *_make_convolution(in_channels, out_channels, 3, stride),
            nn.ReLU(True),
            *_make_convolution(out_channels, out_channels, 3),
        )

    def forward(self, features: Tensor) -> Tensor:
        return (self.body(features) + self.shortcut(features)).relu_()


class InstanceNorm(nn.Module):
    """`nn.InstanceNorm3d` in place, without its conversion from the channels-last layout.

    That layout saves about a third of the network's run time. `nn.GroupNorm` keeps it too, but
    its result depends on the thread count.
    """

    def forward(self, features: Tensor) -> Tensor:
        features -= _compute_spatial_mean(features)
        return features.mul_((_compute_spatial_mean(features.square()) + 1e-5).rsqrt())


def _compute_spatial_mean(features: Tensor) -> Tensor:
    """Reduce one axis at a time, so that the summation order is the same for any thread count."""
    return features.mean(2, keepdim=True).mean(3, keepdim=True).mean(4, keepdim=True)


def _make_decoder(in_channels: int, out_channels: int, stride: int) -> nn.Sequential:
    hidden_channels = in_channels // 4
    return nn.Sequential(
        *_make_convolution(in_channels, hidden_channels, 1),
        nn.ReLU(True),
        *_make_transposed_convolution(hidden_channels, hidden_channels, stride),
        nn.ReLU(True),
        *_make_convolution(hidden_channels, out_channels, 1),
        nn.ReLU(True),
    )


# Instance normalisation subtracts each channel's mean, so these convolutions need no bias.
def _make_convolution(
    in_channels: int, out_channels: int, kernel_size: int, stride: int = 1
) -> list[nn.Module]:
    # Dilation leaves a 1x1x1 kernel unchanged, but makes torch select oneDNN on one thread too.
    padding, dilation = kernel_size // 2, 2 if kernel_size == 1 else 1
    return [
        nn.Conv3d(in_channels, out_channels, kernel_size, stride, padding, dilation, bias=False),
        InstanceNorm(),
    ]


def _make_transposed_convolution(
    in_channels: int, out_channels: int, stride: int
) -> list[nn.Module]:
    return [
        nn.ConvTranspose3d(in_channels, out_channels, 3, stride, 1, stride - 1, bias=False),
        InstanceNorm(),
    ]
