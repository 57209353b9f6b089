"""The transformer that reads a prompt: one token for each patch of each pair."""

import math
from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn.functional import layer_norm, scaled_dot_product_attention

from genicon_models.spec import Architecture

HEAD_WIDTH = 32


def normalised(tokens: Float[Tensor, "*tokens width"]) -> Float[Tensor, "*tokens width"]:
    return layer_norm(tokens, tokens.shape[-1:])


def _attend(
    queries: Float[Tensor, "set query head channel"],
    keys: Float[Tensor, "set key head channel"],
    values: Float[Tensor, "set key head channel"],
    key_weights: Float[Tensor, " key"] | None = None,
) -> Float[Tensor, "set query width"]:
    if queries.is_cpu:
        # On CPUs the fused kernel's backward pass is four times slower in bfloat16.
        queries, keys, values = queries.float(), keys.float(), values.float()
    bias = None if key_weights is None else key_weights.log().to(queries)[None]
    with torch.autocast("cpu", enabled=False):
        mixed = scaled_dot_product_attention(
            queries.transpose(1, 2), keys.transpose(1, 2), values.transpose(1, 2), attn_mask=bias
        )
    return mixed.transpose(1, 2).flatten(2)


class GatedMlp(nn.Module):
    def __init__(self, width: int, activation: nn.Module) -> None:
        super().__init__()
        self.activation = activation
        # Two square matrices rather than one wide one: the optimiser's cost is cubic in the longer side.
        self.gate, self.value, self.out = (nn.Linear(width, width) for _ in range(3))

    def forward(self, tokens: Float[Tensor, "*tokens width"]) -> Float[Tensor, "*tokens width"]:
        return self.out(self.activation(self.gate(tokens)) * self.value(tokens))


class PatchAttention(nn.Module):
    """Along the patches of one pair. Positions are rotary, so only distances between patches count."""

    cosine: Float[Tensor, "patch 1 channel"]
    sine: Float[Tensor, "patch 1 channel"]

    def __init__(self, width: int, counts: tuple[int, ...], periodic: bool) -> None:
        super().__init__()
        self.query, self.key, self.value, self.out = (nn.Linear(width, width) for _ in range(4))
        # Whole numbers of turns, so that on a ring the last patch neighbours the first. Axes share the channels.
        shares = torch.linspace(0, 1, HEAD_WIDTH // 2 // len(counts)) ** 1.5
        rings = [count if periodic else 2 * count for count in counts]
        rates = torch.block_diag(*(2 * torch.pi / ring * (shares * (ring // 2)).round() for ring in rings))
        places = torch.stack(torch.unravel_index(torch.arange(math.prod(counts)), counts), dim=1)
        angles = (places.float() @ rates)[:, None]
        self.register_buffer("cosine", torch.cat([angles.cos(), angles.cos()], -1), persistent=False)
        self.register_buffer("sine", torch.cat([-angles.sin(), angles.sin()], -1), persistent=False)
        # Heads start out looking at the patches +1, -1, +2, -2 … away, which they would be slow to learn.
        turn, axis = torch.unravel_index(torch.arange(width // HEAD_WIDTH), (width, len(counts)))
        towards = ((turn // 2 + 1) * (1 - 2 * (turn % 2)))[:, None] * rates[axis]
        with torch.no_grad():
            self.query.bias.copy_(1.5 * torch.cat([towards.cos(), towards.sin()], -1).flatten())
            self.key.bias.copy_(1.5 * (torch.arange(width) % HEAD_WIDTH < HEAD_WIDTH // 2))

    def forward(self, tokens: Float[Tensor, "prompt pair patch width"]) -> Float[Tensor, "prompt pair patch width"]:
        pairs = tokens.flatten(0, 1)
        query, key, value = (part(pairs).unflatten(-1, (-1, HEAD_WIDTH)) for part in (self.query, self.key, self.value))
        return self.out(_attend(self._rotated(query), self._rotated(key), value)).view_as(tokens)

    def _rotated(self, heads: Float[Tensor, "pair patch head channel"]) -> Float[Tensor, "pair patch head channel"]:
        return heads * self.cosine.to(heads.dtype) + heads.roll(HEAD_WIDTH // 2, -1) * self.sine.to(heads.dtype)


class Known(NamedTuple):
    """The demos, as one layer's attention sees them."""

    keys: Float[Tensor, "prompt key head channel"]
    values: Float[Tensor, "prompt key head channel"]
    weights: Float[Tensor, " key"] | None


class DemoAttention(nn.Module):
    """From any token to the demos' tokens. Demos have no order, and nothing attends to a question."""

    def __init__(self, width: int, max_demos: int) -> None:
        super().__init__()
        self.max_demos = max_demos
        self.query, self.value, self.out = (nn.Linear(width, width) for _ in range(3))
        self.key = nn.Linear(width, width, bias=False)
        # Something to attend to when there are no demos.
        self.blank = nn.Parameter(torch.zeros(width))

    def read(self, demos: Float[Tensor, "prompt demo patch width"]) -> Known:
        known = torch.cat([self.blank.to(demos.dtype).expand(len(demos), 1, -1), demos.flatten(1, 2)], dim=1)
        key, value = (part(known).unflatten(-1, (-1, HEAD_WIDTH)) for part in (self.key, self.value))
        weights = None
        if demos.shape[1] > self.max_demos:
            # Together they weigh as much as the most seen in training, or they would crowd out the blank.
            weights = torch.full(known.shape[1:2], self.max_demos / demos.shape[1])
            weights[0] = 1
        return Known(key, value, weights)

    def forward(
        self, tokens: Float[Tensor, "prompt pair patch width"], known: Known
    ) -> Float[Tensor, "prompt pair patch width"]:
        query = self.query(tokens.flatten(1, 2)).unflatten(-1, (-1, HEAD_WIDTH))
        return self.out(_attend(query, *known)).view_as(tokens)


class Block(nn.Module):
    def __init__(self, architecture: Architecture, periodic: bool) -> None:
        super().__init__()
        width, patches = architecture.width, architecture.patches
        counts = tuple(architecture.tiling.values()) or (patches,)
        self.along_patches = PatchAttention(width, counts, periodic) if patches > 1 else None
        self.to_demos = DemoAttention(width, architecture.max_demos)
        self.mlp = GatedMlp(width, nn.SiLU())

    def forward(
        self, tokens: Float[Tensor, "prompt pair patch width"], demos: int, first_kept: int, known: Known | None
    ) -> tuple[Float[Tensor, "prompt kept patch width"], Known]:
        if self.along_patches:
            tokens = tokens + self.along_patches(normalised(tokens))
        seen = normalised(tokens)
        known = known or self.to_demos.read(seen[:, :demos])
        tokens = tokens[:, first_kept:] + self.to_demos(seen[:, first_kept:], known)
        return tokens + self.mlp(normalised(tokens)), known


class Trunk(nn.Module):
    def __init__(self, architecture: Architecture, periodic: bool) -> None:
        super().__init__()
        width, patches = architecture.width, architecture.patches
        self.blocks = nn.ModuleList(Block(architecture, periodic) for _ in range(architecture.depth))
        # Attention averages over demos, and so cannot count them.
        self.demo_counts = nn.Parameter(torch.zeros(architecture.max_demos + 1, width))
        # On a ring every patch is like every other.
        self.positions = nn.Parameter(torch.zeros(1 if periodic else patches, width))

    def forward(
        self, tokens: Float[Tensor, "prompt pair patch width"], demos: int, earlier: Sequence[Known] = ()
    ) -> tuple[Float[Tensor, "prompt question patch width"], list[Known]]:
        """With what each block read of the demos. Given that from an `earlier` pass, the tokens are questions alone."""
        tokens = tokens + (self.demo_counts[min(demos, len(self.demo_counts) - 1)] + self.positions)
        present, read = 0 if earlier else demos, []
        for block, known in zip_longest(self.blocks, earlier):
            tokens, known = block(tokens, present, present if block is self.blocks[-1] else 0, known)
            read.append(known)
        return tokens, read
