"""An in-context operator network: codecs, a trunk and a head, from readings to whole functions."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from jaxtyping import Bool, Float, Float64
from torch import Tensor, nn

from genicon_models.baseline import Baseline
from genicon_models.batch import Batch
from genicon_models.codec import Codec, Encoding
from genicon_models.components import Components
from genicon_models.head import OPERATOR_NOISE, Head
from genicon_models.spec import Architecture, ModelSpec, Task, Variable
from genicon_models.trunk import Trunk

NEGLIGIBLE_DOUBT = 1e-3
# Where the relative part of point noise starts from, before training.
FIRST_RELATIVE_NOISE = 0.02


@dataclass(frozen=True)
class Context:
    """What the model made of a batch. Samples need only this and η."""

    tokens: Float[Tensor, "prompt question patch width"]
    encodings: dict[str, Encoding]
    batch: Batch
    baselines: dict[str, Baseline]


@dataclass(frozen=True)
class Generated:
    """Samples of one variable on its grid, as a baseline and each sample's change to it.

    Kept apart so that a large offset, such as 300 K, costs the changes none of their digits. `scatter` is the
    standard deviation that measuring adds at each point, for a noisy variable.
    """

    baseline: Float64[Tensor, "prompt question grid"]
    change: Float[Tensor, "prompt question sample grid"]
    scatter: Float[Tensor, "prompt question sample grid"] | None


class OperatorModel(nn.Module):
    is_answer: Bool[Tensor, "task input"]

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.spec = spec
        architecture = spec.architecture
        # Registered by position, because a user's name for a variable may be one that torch reserves.
        self.codecs = {
            name: Codec(variable, spec.ranks[name], architecture) for name, variable in spec.variables.items()
        }
        self.slots = nn.ModuleList(self.codecs.values())
        self.embed = nn.Linear(sum(codec.inputs for codec in self.codecs.values()), architecture.width)
        self.asked = nn.Parameter(torch.zeros(len(spec.tasks), architecture.width))
        periodic = all(variable.periodic for variable in spec.variables.values() if variable.axes)
        self.trunk = Trunk(architecture, periodic)
        # A noisy variable has two more outputs: the sizes of its additive and of its relative noise.
        self.outputs = [self.codecs[name].width + 2 * (name in spec.scattered) for name in spec.predicted]
        self.head = Head(architecture, sum(self.outputs))
        if not spec.corrects_completion:
            self.embed_begun = nn.Parameter(torch.zeros_like(self.embed.weight))
            answered = [
                [name in task.qoi for name, codec in self.codecs.items() for _ in range(codec.inputs)]
                for task in spec.tasks.values()
            ]
            self.register_buffer("is_answer", torch.tensor(answered), persistent=False)

    @staticmethod
    def untrained(
        variables: dict[str, Variable],
        tasks: dict[str, Task],
        architecture: Architecture,
        components: Mapping[str, Components],
        seed: int,
    ) -> "OperatorModel":
        ranks = {name: components[name].rank(architecture.patches) for name in variables}
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            model = OperatorModel(ModelSpec(variables=variables, tasks=tasks, architecture=architecture, ranks=ranks))
        for name, codec in model.codecs.items():
            codec.fit(components[name])
        return model

    @property
    def device(self) -> torch.device:
        return self.asked.device

    @property
    def size(self) -> int:
        return sum(weights.numel() for weights in self.parameters())

    @property
    def spreads(self) -> dict[str, float]:
        return {name: float(codec.spread) for name, codec in self.codecs.items()}

    def read(self, batch: Batch, bfloat16: bool = False) -> Context:
        encodings = {name: codec.encode(batch.readings[name]) for name, codec in self.codecs.items()}
        inputs = torch.cat([part for e in encodings.values() for part in (e.features, e.doubt)], dim=-1)
        demos, questions = self.embed(inputs[:, : batch.demos]), self._embed_questions(inputs[:, batch.demos :], batch)
        tokens = torch.cat([demos, questions + self.asked[batch.task][:, :, None]], dim=1)
        with torch.autocast(self.device.type, torch.bfloat16, enabled=bfloat16):
            tokens = self.trunk(tokens, batch.demos)
        baseline = Baseline.everywhere if self.spec.corrects_completion else Baseline.where_settled
        baselines = {name: baseline(self.codecs[name], encodings[name], batch.demos) for name in self.spec.predicted}
        return Context(tokens, encodings, batch, baselines)

    def _embed_questions(
        self, inputs: Float[Tensor, "prompt question patch input"], batch: Batch
    ) -> Float[Tensor, "prompt question patch width"]:
        """The given part of an answer has weights of its own, which start at zero: it is used as far as it helps."""
        if self.spec.corrects_completion:
            return self.embed(inputs)
        unseen = torch.cat([codec.unseen() for codec in self.codecs.values()])
        begun = (inputs - unseen) * self.is_answer[batch.task][:, :, None]
        return self.embed(inputs - begun) + begun @ self.embed_begun.T

    def generate(
        self, context: Context, noise: Float[Tensor, "prompt question sample noise"], bfloat16: bool = False
    ) -> dict[str, Generated]:
        with torch.autocast(self.device.type, torch.bfloat16, enabled=bfloat16):
            features = self.head(context.tokens, noise)
        functions = {}
        for name, part in zip(self.spec.predicted, features.split(self.outputs, dim=-1), strict=True):
            codec, scatter = self.codecs[name], None
            baseline, share, doubt = vars(context.baselines[name]).values()
            change = codec.decode(part[..., : codec.width]) * share[:, :, None]
            if self.spec.architecture.generative:
                change = change.addcmul(doubt[:, :, None], noise[..., OPERATOR_NOISE, None])
            for index, task in enumerate(self.spec.tasks.values()):
                if name in task.same_mean:
                    shift = self._shift_to_mean(context, task.same_mean[name], baseline, change)
                    change = change + (shift * (context.batch.task == index)[..., None])[..., None]
            if name in self.spec.scattered:
                additive, relative = part[..., codec.width :].mean(dim=-2).clamp(-12, 6).exp().split(1, dim=-1)
                size = FIRST_RELATIVE_NOISE * (baseline[:, :, None].float() + change.detach())
                scatter = torch.hypot(additive * codec.noise.float(), relative * size)
            functions[name] = Generated(baseline, change, scatter)
        return functions

    def _shift_to_mean(
        self,
        context: Context,
        condition: str,
        baseline: Float64[Tensor, "prompt question grid"],
        change: Float[Tensor, "prompt question sample grid"],
    ) -> Float[Tensor, "prompt question sample"]:
        """What gives each sample the condition's mean, as far as the readings determine that."""
        lacking = self._completed(context, condition).mean(dim=-1) - baseline.mean(dim=-1)
        free = (context.encodings[condition].mean_doubt[:, context.batch.demos :] - NEGLIGIBLE_DOUBT).relu()
        return lacking.float()[..., None] - change.mean(dim=-1) * (1 - free[..., None])

    def _completed(self, context: Context, name: str) -> Float64[Tensor, "prompt question grid"]:
        return self.codecs[name].complete(context.encodings[name].coefficients[:, context.batch.demos :])
