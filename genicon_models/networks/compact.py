"""The default network: a transformer with a token for each patch of each pair, and a small head for samples."""

from dataclasses import dataclass

import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn

from genicon_models.batch import Batch
from genicon_models.codec import Encoding
from genicon_models.model import NOISE_SIZES, Context, Drawn, OperatorModel
from genicon_models.networks.baseline import Baseline
from genicon_models.networks.head import Head
from genicon_models.networks.trunk import Known, Trunk
from genicon_models.products import rows_of
from genicon_models.spec import OPERATOR_NOISE, ModelSpec


@dataclass(frozen=True)
class Questions:
    tokens: Float[Tensor, "prompt question patch width"]
    baselines: dict[str, Baseline]
    known: list[Known]


def inputs_of(encodings: dict[str, Encoding]) -> Float[Tensor, "prompt pair patch input"]:
    return torch.cat([part for each in encodings.values() for part in (each.features, each.doubt)], dim=-1)


class CompactModel(OperatorModel[Questions]):
    is_answer: Bool[Tensor, "task input"]
    unseen: Float[Tensor, " input"]

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        architecture = spec.architecture
        self.takes_bfloat16 = architecture.patches > 1 or any(spec.variables[name].noisy for name in spec.predicted)
        self.embed = nn.Linear(sum(codec.inputs for codec in self.codecs.values()), architecture.width)
        self.asked = nn.Parameter(torch.zeros(len(spec.tasks), architecture.width))
        self.trunk = Trunk(architecture, spec.periodic)
        self.outputs = [self.codecs[name].width + NOISE_SIZES * (name in spec.scattered) for name in spec.predicted]
        self.head = Head(spec, sum(self.outputs))
        if not spec.corrects_completion:
            self.embed_begun = nn.Parameter(torch.zeros_like(self.embed.weight))
            answered = [
                [name in task.qoi for name, codec in self.codecs.items() for _ in range(codec.inputs)]
                for task in spec.tasks.values()
            ]
            self.register_buffer("is_answer", torch.tensor(answered), persistent=False)
            unseen = torch.cat([codec.unseen() for codec in self.codecs.values()])
            self.register_buffer("unseen", unseen, persistent=False)

    def summarise(
        self, batch: Batch, encodings: dict[str, Encoding], bfloat16: bool, earlier: Context[Questions] | None = None
    ) -> Questions:
        inputs = inputs_of(encodings)
        demos, questions = self.embed(inputs[:, : batch.demos]), self._embed_questions(inputs[:, batch.demos :], batch)
        tokens = torch.cat([demos, questions + rows_of(self.asked, batch.task[:, :, None])], dim=1)
        with torch.autocast(self.device.type, torch.bfloat16, enabled=bfloat16):
            tokens, known = self.trunk(
                tokens, (earlier.batch if earlier else batch).demos, earlier.summary.known if earlier else ()
            )
        baseline = Baseline.everywhere if self.spec.corrects_completion else Baseline.where_settled
        return Questions(
            tokens,
            {name: baseline(self.codecs[name], encodings[name], batch.demos) for name in self.spec.predicted},
            known,
        )

    def _embed_questions(
        self, inputs: Float[Tensor, "prompt question patch input"], batch: Batch
    ) -> Float[Tensor, "prompt question patch width"]:
        """The given part of an answer has weights of its own, which start at zero: it is used as far as it helps."""
        if self.spec.corrects_completion:
            return self.embed(inputs)
        begun = (inputs - self.unseen) * self.is_answer[batch.task][:, :, None]
        return self.embed(inputs - begun) + begun @ self.embed_begun.T

    def draw(
        self, context: Context[Questions], noise: Float[Tensor, "prompt question sample noise"], bfloat16: bool
    ) -> dict[str, Drawn]:
        with torch.autocast(self.device.type, torch.bfloat16, enabled=bfloat16):
            features = self.head(context.summary.tokens, noise)
        drawn = {}
        for name, part in zip(self.spec.predicted, features.split(self.outputs, dim=-1), strict=True):
            codec, baseline = self.codecs[name], context.summary.baselines[name]
            change = codec.decode(part[..., : codec.width]) * baseline.share[:, :, None]
            if self.spec.architecture.generative:
                change = change.addcmul(baseline.doubt[:, :, None], noise[..., OPERATOR_NOISE, None])
            drawn[name] = Drawn(baseline.values, change, part[..., codec.width :].mean(dim=-2))
        return drawn
