"""A prompt as the paper's transformers see it: one token for each point of each variable."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor, nn

from genicon_models.batch import Batch
from genicon_models.codec import Codec
from genicon_models.errors import InputError
from genicon_models.limits import MAX_TOKENS
from genicon_models.spec import ModelSpec

MAX_AXES = 2


@dataclass(frozen=True)
class Tokens:
    """One sequence for each question. Under a causal mask a token sees those of its own `turn` and earlier ones."""

    vectors: Float[Tensor, "sequence token width"]
    seen: Bool[Tensor, "sequence token"]
    turn: Int[Tensor, " token"]

    @staticmethod
    def in_one_turn(vectors: Float[Tensor, "sequence token width"], seen: Bool[Tensor, "..."], turn: int) -> "Tokens":
        turns = torch.full(vectors.shape[1:2], turn, device=vectors.device)
        return Tokens(vectors, seen.expand(vectors.shape[:2]), turns)

    @staticmethod
    def joined(parts: Sequence["Tokens"]) -> "Tokens":
        vectors, seen, turns = zip(*(vars(part).values() for part in parts), strict=True)
        return Tokens(torch.cat(vectors, dim=1), torch.cat(seen, dim=1), torch.cat(turns))

    def repeated(self, times: int) -> "Tokens":
        return Tokens(self.vectors.repeat_interleave(times, 0), self.seen.repeat_interleave(times, 0), self.turn)


class PointEmbedding(nn.Module):
    """A projection of position and value, plus learned codes for the variable and for the pair's place."""

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.spec, width = spec, spec.architecture.width
        self.project = nn.Linear(MAX_AXES + 1, width)
        self.variables = nn.Parameter(torch.randn(len(spec.variables), width) / 2)
        # The demos, then a question's own readings, then its answer.
        self.places = nn.Parameter(torch.randn(spec.architecture.max_demos + 2, width) / 2)
        self.tasks = nn.Parameter(torch.zeros(len(spec.tasks), width))

    def prompt(self, batch: Batch, codecs: Mapping[str, Codec]) -> Tokens:
        """The demos in turn, and then what is given of the question."""
        demos, questions = batch.demos, batch.task.shape[1]
        require_few_tokens(tokens_in(batch))
        places = torch.arange(demos + questions, device=batch.task.device) % max(1, self.spec.architecture.max_demos)
        places[demos:] = -2
        vectors, seen = [], []
        for name, codec in codecs.items():
            readings = batch.readings[name]
            points = readings.points if readings.points.is_floating_point() else _grid(codec)[readings.points]
            seen.append(readings.seen[readings.design])
            values = torch.where(seen[-1], (readings.values - codec.mean.mean()) / codec.spread, 0.0)
            points = points.expand(len(readings.seen), -1, -1)[readings.design]
            vectors.append(self._embed(name, points, values.float()) + self.places[places, None])
        by_pair, shown = torch.cat(vectors, dim=2), torch.cat(seen, dim=2)
        earlier = [Tokens.in_one_turn(by_pair[:, pair], shown[:, pair], 1 + pair) for pair in range(demos)]
        own = Tokens.in_one_turn(by_pair[:, demos:].flatten(0, 1), shown[:, demos:].flatten(0, 1), 1 + demos)
        return Tokens.joined([*(demo.repeated(questions) for demo in earlier), own])

    def answer(
        self, batch: Batch, codecs: Mapping[str, Codec], values: Mapping[str, Float[Tensor, "sequence _"]]
    ) -> Float[Tensor, "sequence cell width"]:
        """A token for each grid point of each predicted variable. The `values` of queries are zero."""
        parts = [self._embed(name, _grid(codecs[name]).expand(*own.shape, -1), own) for name, own in values.items()]
        tasks = batch.task.flatten().repeat_interleave(len(parts[0]) // batch.task.numel())
        return torch.cat(parts, dim=1) + self.places[-1] + self.tasks[tasks, None]

    def _embed(
        self, name: str, points: Float[Tensor, "*points axis"], values: Float[Tensor, "*points"]
    ) -> Float[Tensor, "*points width"]:
        low, high = points.new_tensor([axis.domain for axis in self.spec.variables[name].axes]).view(-1, 2).T
        positions = nn.functional.pad((4 * (points - low) / (high - low) - 2).float(), (0, MAX_AXES - len(low)))
        code = self.variables[list(self.spec.variables).index(name)]
        return self.project(torch.cat([positions, values[..., None]], dim=-1)) + code


def tokens_in(batch: Batch) -> int:
    """In each question's sequence. Every pair is padded to the batch's longest reading of each variable."""
    return (batch.demos + 1) * sum(each.values.shape[-1] for each in batch.readings.values())


def require_few_tokens(tokens: int) -> None:
    if tokens > MAX_TOKENS:
        raise InputError(
            f"This network takes a token for each point, and at most {MAX_TOKENS:,} in a prompt. The number of pairs "
            f"times the most points in a pair is {tokens:,}. Use fewer demos or points, or the compact network."
        )


def _grid(codec: Codec) -> Float[Tensor, "point axis"]:
    return codec.mean.new_tensor(codec.variable.grid)
