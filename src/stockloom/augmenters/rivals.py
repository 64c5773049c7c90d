"""The generative rivals of the paper's Figure 8. The GANs are told the label, so that their windows have one."""

from dataclasses import dataclass
from typing import Annotated

import torch
from pydantic import Field
from torch import nn
from torch.func import functional_call
from torch.nn import functional as F

from stockloom.augmenters.base import Augmenter, with_leading
from stockloom.factors.windows import Batch, SampleObjective, Samples
from stockloom.factors.z_scores import CLIP
from stockloom.hardware import seeded
from stockloom.settings import BatchSize, Count, Dropout, Positive, Settings, Share
from stockloom.training.loop import train
from stockloom.training.objective import Schedule

R1_WEIGHT = 1.0


class RivalSettings(Settings):
    share: Share
    width: Annotated[int, Field(ge=4, multiple_of=2)]
    batch_size: BatchSize
    steps: Count
    learning_rate: Positive
    betas: Annotated[list[Dropout], Field(min_length=2, max_length=2)]


class Rival(nn.Module):
    """A generative model of windows (B, days, factors)."""

    def __init__(self, factors: int, window: int, width: int) -> None:
        super().__init__()

    def loss(self, windows: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        raise NotImplementedError

    def sample(self, windows: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        raise NotImplementedError


@dataclass
class RivalAugmenter(Augmenter):
    """Replaces `share` of each batch with a rival's windows."""

    rival: Rival
    share: float

    def __call__(self, batch: Batch, losses: torch.Tensor | None = None) -> Batch:
        count = round(self.share * len(batch.windows))
        made = self.rival.sample(batch.windows[:count], batch.labels[:count]).clamp(-CLIP, CLIP)
        return with_leading(batch, made, batch.labels[:count])


class TimeVAE(Rival):
    """Desai et al. (2021): a convolutional VAE whose decoder adds a level, a polynomial trend and a residual.

    A window is redrawn from its own posterior, so it keeps its label.
    """

    reconstruction_weight = 3.0

    def __init__(self, factors: int, window: int, width: int) -> None:
        super().__init__(factors, window, width)
        self.encoder = nn.Sequential(
            nn.Conv1d(factors, width, 3, padding=1), nn.ReLU(), nn.Conv1d(width, width, 3, 2, 1), nn.ReLU(),
            nn.Flatten(), nn.Linear(width * -(-window // 2), width),
        )  # fmt: skip
        self.trend = nn.Sequential(nn.Linear(width // 2, width), nn.ReLU(), nn.Linear(width, 3 * factors))
        self.residual = nn.Sequential(
            nn.Linear(width // 2, width * window), nn.ReLU(), nn.Unflatten(1, (width, window)),
            nn.ConvTranspose1d(width, factors, 3, padding=1),
        )  # fmt: skip

    def _redraw(self, windows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        mean, log_variance = self.encoder(windows.mT).float().chunk(2, 1)
        code = mean + (log_variance / 2).exp() * torch.randn_like(mean)
        time = torch.arange(windows.shape[1], device=windows.device) / windows.shape[1]
        powers = torch.stack([torch.ones_like(time), time, time * time])
        decoded = self.trend(code).unflatten(1, (-1, 3)) @ powers + self.residual(code)
        return decoded.mT.float(), (mean.square() + log_variance.exp() - 1 - log_variance).sum(1) / 2

    def loss(self, windows: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        decoded, divergence = self._redraw(windows)
        errors = decoded - windows
        reconstruction = errors.square().sum((1, 2)) + errors.mean(2).square().sum(1)
        return (self.reconstruction_weight * reconstruction + divergence).mean() / windows[0].numel()

    def sample(self, windows: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return self._redraw(windows)[0]


def _adversarial_loss(critic: nn.Module, real: torch.Tensor, fake: torch.Tensor) -> torch.Tensor:
    """One loss for both players: the critic's part sees detached fakes, the generator's a detached critic."""
    frozen = {name: parameter.detach() for name, parameter in critic.named_parameters()}
    real = real.detach().requires_grad_()
    on_real = critic(real).float()
    on_fake = critic(fake.detach()).float()
    fooling = functional_call(critic, frozen, (fake,)).float()
    # Players that step together circle each other unless the critic's slope is damped (R1; Mescheder et al., 2018).
    (slope,) = torch.autograd.grad(on_real.sum(), real, create_graph=True)
    damping = R1_WEIGHT * slope.square().sum() / on_real.numel()
    return (F.softplus(-on_real) + F.softplus(on_fake) + F.softplus(-fooling)).mean() + damping


def _with_labels(series: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """Append the label as a last feature of (B, days, features)."""
    return torch.cat([series, labels[:, None, None].expand(-1, series.shape[1], 1).to(series.dtype)], 2)


class TemporalConvolutions(nn.Module):
    """Causal convolutions of doubling dilation, with residual and skip connections, on (B, days, features)."""

    def __init__(self, inputs: int, outputs: int, window: int, width: int) -> None:
        super().__init__()
        self.enter = nn.Linear(inputs, width)
        self.leave = nn.Linear(width, outputs)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Linear(2 * width, width), nn.LeakyReLU(0.2), nn.Linear(width, width), nn.LeakyReLU(0.2))
            for _ in range(max(window - 1, 1).bit_length())
        )

    def forward(self, series: torch.Tensor) -> torch.Tensor:
        hidden = skips = self.enter(series)
        for level, block in enumerate(self.blocks):
            earlier = F.pad(hidden, (0, 0, 2**level, 0))[:, : hidden.shape[1]]
            change = block(torch.cat([hidden, earlier], 2))  # a kernel of two taps
            hidden = hidden + change
            skips = skips + change
        return self.leave(skips)


class QuantGAN(Rival):
    """Wiese et al. (2019): temporal convolutional networks as generator and critic. The z-scores are clipped, so
    the Lambert W step for heavy tails has nothing to do."""

    def __init__(self, factors: int, window: int, width: int) -> None:
        super().__init__(factors, window, width)
        self.noise = width // 2
        self.reach = 4 * window  # factors persist, and days can be alike only as far as they share their noise
        self.generator = TemporalConvolutions(self.noise + 1, factors, self.reach, width)
        self.critic = TemporalConvolutions(factors + 1, 1, window, width)

    def sample(self, windows: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        count, days, _ = windows.shape
        noise = torch.randn(count, self.reach + days - 1, self.noise, device=windows.device)
        return self.generator(_with_labels(noise, labels))[:, -days:].float()

    def loss(self, windows: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        fake = self.sample(windows, labels)
        return _adversarial_loss(self.critic, _with_labels(windows, labels), _with_labels(fake, labels))


class ChannelNetworks(nn.Module):
    """A two-layer network for each channel, all at once: (B, channels, inputs) -> (B, channels, outputs)."""

    def __init__(self, channels: int, inputs: int, hidden: int, outputs: int) -> None:
        super().__init__()
        sizes = ((inputs, hidden), (hidden, outputs))
        self.weights = nn.ParameterList(torch.randn(channels, *size) * size[0] ** -0.5 for size in sizes)
        self.biases = nn.ParameterList(torch.zeros(channels, 1, size[1]) for size in sizes)

    def forward(self, channels: torch.Tensor) -> torch.Tensor:
        hidden = F.leaky_relu(torch.baddbmm(self.biases[0], channels.transpose(0, 1), self.weights[0]), 0.2)
        return torch.baddbmm(self.biases[1], hidden, self.weights[1]).transpose(0, 1)


class CosciGAN(Rival):
    """Seyfi et al. (2022): a GAN for each channel, all fed the same noise, and a central critic that sees them all."""

    central_weight = 5.0

    def __init__(self, factors: int, window: int, width: int) -> None:
        super().__init__(factors, window, width)
        self.noise = width // 4
        self.generators = ChannelNetworks(factors, self.noise + 1, width // 4, window)
        self.critics = ChannelNetworks(factors, window, width // 4, 1)
        self.central = nn.Sequential(
            nn.Flatten(), nn.Linear((factors + 1) * window, 2 * width), nn.LeakyReLU(0.1),
            nn.Linear(2 * width, width), nn.LeakyReLU(0.1), nn.Linear(width, 1),
        )  # fmt: skip

    def sample(self, windows: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        common = _with_labels(torch.randn(len(windows), 1, self.noise, device=windows.device), labels)
        return self.generators(common.expand(-1, windows.shape[2], -1)).mT.float()

    def loss(self, windows: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        fake = self.sample(windows, labels)
        central = _adversarial_loss(self.central, _with_labels(windows, labels), _with_labels(fake, labels))
        return _adversarial_loss(self.critics, windows.mT, fake.mT) + self.central_weight * central


class _Fitting(SampleObjective):
    def __init__(self, rival: Rival, samples: Samples, batch_size: int) -> None:
        super().__init__(samples, batch_size)
        self.rival = rival

    def forward(self, indices: torch.Tensor) -> torch.Tensor:
        batch = self.samples.batch(indices)
        return self.rival.loss(batch.windows, batch.labels)


def fit_rival(kind: type[Rival], samples: Samples, settings: RivalSettings) -> RivalAugmenter:
    with seeded(0):
        rival = kind(samples.store.factors, samples.store.window, settings.width)
    schedule = Schedule(settings.steps, settings.learning_rate, betas=(settings.betas[0], settings.betas[1]))
    train(_Fitting(rival, samples, settings.batch_size), schedule, f"Training {kind.__name__}")
    return RivalAugmenter(rival, settings.share)
