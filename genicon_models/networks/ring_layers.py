"""Layers for functions on a ring. All commute with a shift, and none changes a function's mean.

Channels come first, so that mixing them is one matrix product.
"""

from typing import Any

import torch
from jaxtyping import Complex, Float
from torch import Tensor, nn
from torch.nn.functional import hardswish

# Parameters that need fine steps are kept this many times larger than they act.
FINE = 0.1
# In spreads: the channels turn on at values up to this far from the mean.
REACH = 4.4
# Further out, products of channels would be denormal, and very slow.
SATURATED = 10
READOUTS = 3
NEIGHBOURS = (-3, -2, -1, 1, 2, 3)
MAGNIFIED = 5


class Mix(nn.Linear):
    def forward(self, input: Float[Tensor, "channel *places"]) -> Float[Tensor, "out *places"]:
        return (self.weight @ input.flatten(1)).add_(self.bias[:, None]).unflatten(1, input.shape[1:])


def thresholds(channels: int) -> Float[Tensor, " channel"]:
    """Before training. They are closer together near the mean, where most values are."""
    places = torch.linspace(-1.5, 1.5, channels).sinh()
    return REACH * places / places[-1]


class Lift(nn.Module):
    """From a value to channels that turn on one after another as it rises."""

    first: Float[Tensor, "channel 1 1"]
    gaps: Float[Tensor, "channel 1 1"]

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.threshold, self.sharpness = (nn.Parameter(torch.zeros(channels)) for _ in range(2))
        self.register_buffer("first", thresholds(channels)[:, None, None], persistent=False)
        self.register_buffer("gaps", torch.gradient(self.first, dim=0)[0], persistent=False)

    def forward(self, values: Float[Tensor, "function cell"]) -> Float[Tensor, "channel function cell"]:
        slope = 2.2 * (FINE * self.sharpness[:, None, None]).exp() / self.gaps
        return (
            torch.addcmul(-slope * (self.first + FINE * self.gaps * self.threshold[:, None, None]), slope, values)
            .clamp(-SATURATED, SATURATED)
            .sigmoid_()
        )


def differences(
    values: Float[Tensor, "function cell"], offsets: tuple[int, ...]
) -> Float[Tensor, "offset function cell"]:
    return MAGNIFIED * (torch.stack([values.roll(offset, -1) for offset in offsets]) - values)


class Local(nn.Module):
    """A small convolutional network. Some channels are rolled between its products, which is cheaper than kernels."""

    def __init__(self, inputs: int, width: int, reach: int) -> None:
        super().__init__()
        self.reach = reach
        self.embed, self.spread = Mix(inputs, width), Mix(width, width)
        self.gate, self.value = Mix(width, width), Mix(width, width)

    def forward(
        self, inputs: Float[Tensor, "input function cell"], bias: Float[Tensor, "width #function 1"]
    ) -> Float[Tensor, "width function cell"]:
        # On CPUs SiLU takes longer than the products do.
        hidden = hardswish(self.embed(inputs).add_(bias))
        hidden = hidden + self.spread(_rolled(hidden, self.reach)).relu_()
        return self.gate(hidden).sigmoid_() * self.value(hidden)


def _rolled(hidden: Float[Tensor, "width function cell"], reach: int) -> Float[Tensor, "width function cell"]:
    offsets = (reach, -reach, 3 * reach, -3 * reach)
    return torch.cat([part.roll(offset, -1) for part, offset in zip(hidden.chunk(4), offsets, strict=True)])


class _Spectrum(torch.autograd.Function):
    """`rfft`, whose own gradient goes through a complex transform and takes five times as long."""

    @staticmethod
    def forward(context: Any, values: Float[Tensor, "*functions cell"]) -> Complex[Tensor, "*functions wave"]:
        context.cells = values.shape[-1]
        return torch.fft.rfft(values)

    @staticmethod
    def backward(context: Any, gradient: Complex[Tensor, "*functions wave"]) -> Float[Tensor, "*functions cell"]:
        waves = torch.arange(gradient.shape[-1], device=gradient.device)
        counted_twice = 2 * waves % context.cells > 0
        return torch.fft.irfft(gradient * (1 - 0.5 * counted_twice), context.cells, norm="forward")


class RingLayer(nn.Module):
    """Lifts a function to channels, moves each round the ring by its own distance, and mends their sum locally."""

    def __init__(self, channels: int, width: int, extras: int, reach: int) -> None:
        super().__init__()
        self.lift = Lift(channels)
        self.readouts = nn.Parameter(torch.randn(READOUTS, channels) * (torch.arange(READOUTS) > 0)[:, None] / FINE)
        self.local = Local(len(NEIGHBOURS) + READOUTS + 3 + extras, width, reach)
        self.condition, self.smoothing, self.out = nn.Linear(width, width), nn.Linear(width, 1), Mix(width, 2)
        with torch.no_grad():
            self.smoothing.weight.zero_()
            self.out.weight.mul_(0.1)

    def forward(
        self,
        values: Float[Tensor, "function cell"],
        distances: Float[Tensor, "function channel"],
        code: Float[Tensor, "function width"],
        extras: Float[Tensor, "extra function cell"],
    ) -> Float[Tensor, "function cell"]:
        """`distances` are in cells."""
        cells, channels = values.shape[-1], self.lift(values)
        angles = -2 * torch.pi * torch.fft.rfftfreq(cells, device=values.device)
        turns = distances.T[..., None] * angles
        moved = torch.view_as_real(_Spectrum.apply(channels) * torch.complex(turns.cos() - 1, turns.sin()))
        readouts = (1 + FINE * self.readouts) * self.lift.gaps.flatten()
        spectra = torch.view_as_complex((readouts @ moved.flatten(1)).view(READOUTS, *moved.shape[1:]))
        smoothing = (-0.1 * self.smoothing(code).exp() * angles.square()).exp()
        changes = torch.fft.irfft(spectra[1:] - spectra[0], cells)
        values = torch.fft.irfft((torch.fft.rfft(values) + spectra[0]) * smoothing, cells)
        own = self._own_distance(values, distances)
        inputs = [differences(values, NEIGHBOURS), changes, values[None], own, extras]
        flux, gain = FINE * self.out(self.local(torch.cat(inputs), self.condition(code).T[..., None]))
        return values + flux.roll(1, -1) - flux + gain - gain.mean(dim=-1, keepdim=True)

    @torch.no_grad()
    def _own_distance(
        self, values: Float[Tensor, "function cell"], distances: Float[Tensor, "function channel"]
    ) -> Float[Tensor, "3 function cell"]:
        """How far the channel nearest each value went, and how that differs on either side."""
        first = self.lift.first.flatten()
        above = torch.searchsorted(first, values.contiguous()).clamp(1, len(first) - 1)
        between = ((values - first[above - 1]) / (first[above] - first[above - 1])).clamp(0, 1)
        own = distances.gather(1, above - 1).lerp(distances.gather(1, above), between)
        return torch.stack([own / 4, own.roll(2, -1) - own, own.roll(-2, -1) - own]).asinh()
