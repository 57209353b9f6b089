"""The discriminator D(prompt, answer) of the adversarial objective. It is needed only while training."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from genicon_models.batch import Batch
from genicon_models.codec import Encoding
from genicon_models.model import OperatorModel
from genicon_models.networks.compact import inputs_of
from genicon_models.networks.point_tokens import PointEmbedding, Tokens
from genicon_models.networks.point_transformers import Stack
from genicon_models.networks.trunk import GatedMlp, Trunk
from genicon_models.patches import windows
from genicon_models.products import rows_of

JUDGING_LAYERS = 3
# Scores the answers, which are the predicted variables' grids in turn: less their means, over their spreads.
Judge = Callable[[Float[Tensor, "prompt question sample cell"]], Float[Tensor, "prompt question sample"]]


class Critic(nn.Module, ABC):
    @abstractmethod
    def judge(self, batch: Batch, encodings: dict[str, Encoding], known: Bool[Tensor, "prompt question cell"]) -> Judge:
        """It sees only the `known` cells of an answer."""


class CompactCritic(Critic):
    """Its trunk reads the prompt once, and a small network then holds each answer against it, patch by patch."""

    cells: Tensor

    def __init__(self, model: OperatorModel) -> None:
        super().__init__()
        spec, width = model.spec, model.spec.architecture.width
        self.embed = nn.Linear(sum(codec.inputs for codec in model.codecs.values()), width)
        self.asked = nn.Parameter(torch.zeros(len(spec.tasks), width))
        self.trunk = Trunk(spec.architecture, spec.periodic)
        cells, start = [], 0
        for name in spec.predicted:
            cells.append(start + windows(spec.variables[name], spec.architecture)[0])
            start += spec.variables[name].size
        self.register_buffer("cells", torch.cat(cells, dim=1), persistent=False)
        self.embed_answer, self.embed_gaps = (nn.Linear(self.cells.shape[1], width, bias=False) for _ in range(2))
        self.layers = nn.ModuleList(GatedMlp(width, nn.Sigmoid()) for _ in range(JUDGING_LAYERS))
        self.out = nn.Linear(width, 1)

    def judge(self, batch: Batch, encodings: dict[str, Encoding], known: Bool[Tensor, "prompt question cell"]) -> Judge:
        tokens, demos = self.embed(inputs_of(encodings)), batch.demos
        tokens = torch.cat([tokens[:, :demos], tokens[:, demos:] + rows_of(self.asked, batch.task[:, :, None])], dim=1)
        expected = self.trunk(tokens, demos)[0] + self.embed_gaps((~known[..., self.cells]).float())

        def score(answers: Float[Tensor, "prompt question sample cell"]) -> Float[Tensor, "prompt question sample"]:
            # Neighbouring cells are alike, so a step of the optimiser would otherwise grow with the grid.
            shown = (answers * known[:, :, None])[..., self.cells] / self.cells.shape[1] ** 0.5
            hidden = expected[:, :, None] + self.embed_answer(shown)
            for layer in self.layers:
                hidden = hidden + layer(hidden)
            return self.out(hidden).mean(dim=(-2, -1))

        return score


class PointCritic(Critic):
    """The decoder again, with the answer in place of the queries and no noise."""

    def __init__(self, model: OperatorModel) -> None:
        super().__init__()
        self.codecs = model.codecs
        self.sizes = {name: model.spec.variables[name].size for name in model.spec.predicted}
        self.embed, self.decoder = PointEmbedding(model.spec), Stack(model.spec.architecture)
        self.out = nn.Linear(model.spec.architecture.width, 1)

    def judge(self, batch: Batch, encodings: dict[str, Encoding], known: Bool[Tensor, "prompt question cell"]) -> Judge:
        prompt = self.embed.prompt(batch, self.codecs)

        def score(answers: Float[Tensor, "prompt question sample cell"]) -> Float[Tensor, "prompt question sample"]:
            samples, cells = answers.shape[2:]
            parts = answers.flatten(0, 2).split(list(self.sizes.values()), dim=-1)
            vectors = self.embed.answer(batch, self.codecs, dict(zip(self.sizes, parts, strict=True)))
            seen = known.flatten(0, 1).repeat_interleave(samples, 0)
            tokens = Tokens.joined([prompt.repeated(samples), Tokens.in_one_turn(vectors, seen, batch.demos + 2)])
            # The gradient penalty needs a second derivative, which the fused kernels lack.
            with sdpa_kernel(SDPBackend.MATH):
                scores = self.out(self.decoder.causally(tokens)[:, -cells:])[..., 0]
            return ((scores * seen).sum(dim=-1) / seen.sum(dim=-1).clamp_min(1)).view(answers.shape[:3])

        return score


def untrained_critic(model: OperatorModel, seed: int) -> Critic:
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed + 1)
        critic = PointCritic(model) if model.spec.architecture.token_per_point else CompactCritic(model)
    return critic.to(model.device)
