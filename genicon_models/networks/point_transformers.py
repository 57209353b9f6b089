"""The paper's networks: the decoder of its Table 3, and the encoder–decoder of its ICON results."""

from collections.abc import Iterator

import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from genicon_models.batch import Batch
from genicon_models.codec import Encoding
from genicon_models.model import NOISE_SIZES, Context, Drawn, OperatorModel
from genicon_models.networks.point_tokens import PointEmbedding, Tokens, tokens_in
from genicon_models.spec import NOISE_TOKENS, Architecture, ModelSpec

# Each head is as wide as a token. Only so does Table 3's network have its 3.9M parameters.
HEADS = 8
FEEDFORWARD_WIDTHS = 4
# Bounds the memory of prediction: sequences times the square of their length.
ATTENTION_BUDGET = 2**24


def _in_pieces(vectors: Float[Tensor, "sequence token width"], *alongside: Tensor) -> Iterator[tuple[Tensor, ...]]:
    size = max(1, ATTENTION_BUDGET // vectors.shape[1] ** 2)
    return zip(*(part.split(size) for part in (vectors, *alongside)), strict=True)


class Layer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.before_attention, self.out = nn.LayerNorm(width), nn.Linear(HEADS * width, width)
        self.query, self.key, self.value = (nn.Linear(width, HEADS * width, bias=False) for _ in range(3))
        hidden = FEEDFORWARD_WIDTHS * width
        self.mlp = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, width))

    def forward(
        self,
        tokens: Float[Tensor, "sequence token width"],
        mask: Bool[Tensor, "sequence #token key"],
        memory: Float[Tensor, "sequence key width"] | None,
    ) -> Float[Tensor, "sequence token width"]:
        asking = self.before_attention(tokens)
        known = asking if memory is None else memory
        parts = (self.query(asking), self.key(known), self.value(known))
        query, key, value = (part.unflatten(-1, (HEADS, -1)).transpose(1, 2) for part in parts)
        mixed = scaled_dot_product_attention(query, key, value, attn_mask=mask[:, None])
        tokens = tokens + self.out(mixed.transpose(1, 2).flatten(2))
        return tokens + self.mlp(tokens)


class Stack(nn.Module):
    """Layers of attention to the tokens themselves, or else to a `memory`."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.layers = nn.ModuleList(Layer(architecture.width) for _ in range(architecture.depth))
        self.last = nn.LayerNorm(architecture.width)

    def forward(
        self,
        tokens: Float[Tensor, "sequence token width"],
        mask: Bool[Tensor, "sequence #token key"],
        memory: Float[Tensor, "sequence key width"] | None = None,
    ) -> Float[Tensor, "sequence token width"]:
        for layer in self.layers:
            tokens = layer(tokens, mask, memory)
        return self.last(tokens)

    def causally(self, tokens: Tokens) -> Float[Tensor, "sequence token width"]:
        """The mask is causal by pairs, so that the order of one pair's points means nothing."""
        earlier = tokens.turn[:, None] >= tokens.turn
        itself = torch.eye(len(earlier), dtype=torch.bool, device=earlier.device)
        pieces = _in_pieces(tokens.vectors, tokens.seen)
        return torch.cat([self(vectors, earlier & seen[:, None] | itself) for vectors, seen in pieces])


class PointModel(OperatorModel[Tokens]):
    """η comes before the prompt, so each sample takes a pass of the whole network."""

    replayable = False

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        architecture, width = spec.architecture, spec.architecture.width
        self.embed = PointEmbedding(spec)
        if architecture.generative:
            self.noise = nn.Linear(NOISE_TOKENS[1], width, bias=False)
            self.noise_places = nn.Parameter(torch.randn(NOISE_TOKENS[0], width) / 2)
        self.encoder = Stack(architecture) if architecture.network == "encoder_decoder" else None
        self.decoder = Stack(architecture)
        self.out = nn.Linear(width, 1 + NOISE_SIZES * bool(spec.scattered))

    def summarise(
        self, batch: Batch, encodings: dict[str, Encoding], bfloat16: bool, earlier: Context[Tokens] | None = None
    ) -> Tokens:
        return self.embed.prompt(batch, self.codecs)

    def tokens_per_sample(self, batch: Batch) -> int:
        return batch.task.numel() * tokens_in(batch)

    def draw(
        self, context: Context[Tokens], noise: Float[Tensor, "prompt question sample noise"], bfloat16: bool
    ) -> dict[str, Drawn]:
        prompt = context.summary.repeated(noise.shape[2])
        always = prompt.seen.new_ones(())
        if self.spec.architecture.generative:
            vectors = self.noise(noise.reshape(-1, *NOISE_TOKENS)) + self.noise_places
            prompt = Tokens.joined([Tokens.in_one_turn(vectors, always, 0), prompt])
        sizes = {name: self.spec.variables[name].size for name in self.spec.predicted}
        blanks = {name: noise.new_zeros(len(prompt.seen), size) for name, size in sizes.items()}
        queries = self.embed.answer(context.batch, self.codecs, blanks)
        with torch.autocast(self.device.type, torch.bfloat16, enabled=bfloat16):
            if self.encoder is None:
                # No token sees a query, so the answer at one point does not depend on where else it is asked.
                last = Tokens.in_one_turn(queries, ~always, context.batch.demos + 2)
                answered = self.decoder.causally(Tokens.joined([prompt, last]))[:, -queries.shape[1] :]
            else:
                pieces = _in_pieces(prompt.vectors, prompt.seen[:, None], queries)
                answered = torch.cat(
                    [self.decoder(asked, seen, self.encoder(given, seen)) for given, seen, asked in pieces]
                )
        outputs = self.out(answered.float()).unflatten(0, noise.shape[:3]).split(list(sizes.values()), dim=3)
        drawn = {}
        for name, part in zip(sizes, outputs, strict=True):
            codec = self.codecs[name]
            baseline = codec.mean.expand(*noise.shape[:2], -1)
            drawn[name] = Drawn(baseline, part[..., 0] * codec.spread.float(), part[..., 1:].mean(dim=-2))
        return drawn
