"""How the ring network reads its demos: each cell writes linear equations for the channels' distances."""

from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor, nn

from genicon_models.networks.equations import small_mlp
from genicon_models.networks.ring_layers import FINE, MAGNIFIED, Lift, Local, Mix, differences, thresholds
from genicon_models.products import inverse_of_lower

# In cells, for each hundred on the ring.
USUAL_DISTANCE = 10.0
NEAR = (-2, -1, 1, 2)
EQUATIONS = 2
TREND = 3


@dataclass(frozen=True)
class Operator:
    """What the demos say: a Gaussian over standardised numbers that give the distances, and a code for all else."""

    numbers: Float[Tensor, "prompt number"]
    root: Float[Tensor, "prompt number number"]  # takes a row of normals to a deviation
    code: Float[Tensor, "prompt width"]
    # How much the demos show of each channel.
    shown: Float[Tensor, "prompt channel"]
    log_scales: Float[Tensor, "prompt number"]  # of the prior


class RingReader(nn.Module):
    def __init__(self, channels: int, width: int, rounds: int) -> None:
        super().__init__()
        self.local = Local(inputs := 2 * len(NEAR) + 7, narrow := width // 2, reach=2)
        self.round = nn.Parameter(torch.zeros(rounds, narrow))
        self.direct, self.terms, self.weights = (
            Mix(inputs, 2 * EQUATIONS),
            Mix(narrow, 2 * EQUATIONS),
            Mix(narrow, EQUATIONS),
        )
        self.describe = small_mlp(narrow + 2, width)
        self.scales = small_mlp(channels + width, width).append(nn.Linear(width, channels))
        self.basis_change = nn.Parameter(torch.zeros(channels, channels))
        # At first neighbouring channels move alike.
        places = thresholds(channels).double()
        apart = (places[:, None] - places).square()
        variances, modes = torch.linalg.eigh(sum((-apart / (2 * length**2)).exp() for length in (0.4, 1.5, 6)))
        modes = (modes * modes[-1].sign() * variances.clamp_min(1e-4).sqrt()).flip(1)
        # A trend, so that what the demos show can carry on beyond them.
        modes = torch.cat([(places[:, None] / 1.2) ** torch.arange(TREND), 0.3 * modes[:, :-TREND]], dim=1)
        self.register_buffer("modes", modes.float())
        with torch.no_grad():
            self.scales[-1].get_parameter("weight").zero_()
            self.weights.weight.mul_(0.1)

    @property
    def basis(self) -> Float[Tensor, "channel number"]:
        modes = self.get_buffer("modes")
        return modes + FINE**2 * self.basis_change * modes.square().mean(dim=0).sqrt()

    def unread(self, prompts: int) -> Operator:
        zeros = self.basis.new_zeros(prompts, len(self.basis))
        return Operator(zeros, torch.ones_like(zeros).diag_embed(), zeros.new_zeros(prompts, 0), zeros, zeros)

    def forward(
        self,
        turn: int,
        lift: Lift,
        known: Operator,
        predicted: Float[Tensor, "prompt demo cell"],
        wanted: Float[Tensor, "prompt demo cell"],
        doubts: Float[Tensor, "2 prompt demo cell"],
    ) -> Operator:
        """A better operator than `known`, under which the network `predicted` this for the demos."""
        prompts, demos, cells = wanted.shape
        predicted, wanted = predicted.flatten(0, 1), wanted.flatten(0, 1)
        error = wanted - predicted
        # The error in flux form.
        owed = (error - error.mean(dim=-1, keepdim=True)).cumsum(dim=-1) - error / 2
        owed = (owed - owed.mean(dim=-1, keepdim=True)) * (100 / cells / USUAL_DISTANCE)
        size = (error.square().mean(dim=-1, keepdim=True) + 1e-6).log().expand_as(error) / 4 + 1
        single = torch.stack([error, owed, (4 * MAGNIFIED * error).asinh(), size, predicted])
        inputs = torch.cat([differences(predicted, NEAR), differences(wanted, NEAR), single, doubts.flatten(1, 2)])
        hidden = self.local(inputs, self.round[turn, :, None, None])
        # Exact demos deserve ever more weight as their error falls.
        weights = (self.weights(hidden) - size).clamp(-12, 6).exp()
        terms = self.direct(inputs) + FINE * self.terms(hidden) * torch.stack(
            [torch.ones_like(size), (2 * size - 2).exp()]
        ).repeat_interleave(EQUATIONS, 0)
        left, right = (terms.unflatten(0, (2, EQUATIONS)) * weights).unflatten(2, (prompts, demos)).flatten(3)
        with torch.no_grad():
            channels = lift(predicted)
            edges = 2.2 * channels * (1 - channels)
            levels = (channels - channels.mean(dim=-1, keepdim=True)) * lift.gaps
            rows = (
                torch.stack([edges, levels])
                .view(EQUATIONS, len(edges), prompts, demos * cells)
                .permute(2, 1, 0, 3)
                .flatten(2)
            )
            shown = edges.view(len(edges), prompts, demos * cells).sum(dim=-1).T
        left, right = (part.transpose(0, 1).flatten(1)[:, None] for part in (left, right))
        gram, pull = (rows * left.square()) @ rows.mT, (rows * (left * right)).sum(dim=-1)

        pooled = hidden.view(len(hidden), prompts, demos * cells).sum(dim=-1).T / max(1, demos * cells)
        counts = [pooled.new_full((prompts, 1), count) for count in (1 / (1 + demos), turn / len(self.round))]
        code = self.describe(torch.cat([pooled.asinh(), *counts], dim=-1))
        numbers = known.numbers.detach()
        # How rough the distances were found to be says how rough they may be.
        found = (numbers.square() + known.root.detach().square().sum(dim=1) + 1e-6).log() / 4
        log_scales = 2 * self.scales(torch.cat([found, code], dim=-1))
        scales = log_scales.clamp(-8, 4).exp().double()
        basis = self.basis.double()
        precision = basis.T @ gram.double() @ basis
        evidence = pull.double() @ basis + (precision @ numbers.double()[..., None])[..., 0]
        scaled = scales[..., None] * precision * scales[:, None]
        # The trace's share outweighs the rounding of the products, which could leave no factor.
        floor = 1 + 1e-7 * scaled.detach().diagonal(dim1=1, dim2=2)
        factor = torch.linalg.cholesky_ex(scaled + floor.diag_embed()).L
        root = inverse_of_lower(factor) * scales[:, None]
        return Operator((root.mT @ (root @ evidence[..., None]))[..., 0].float(), root.float(), code, shown, log_scales)
