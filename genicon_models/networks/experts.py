"""A network for a mixture of problems: small least-squares networks, of which each prompt's demos choose one.

Each expert has a basis that suits one kind of problem, and learns from whatever prompts come its way. Neither in
training nor in prediction does a prompt say what kind it is.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import torch
from jaxtyping import Float, Float64, Int
from torch import Tensor, nn

from genicon_models.batch import Batch
from genicon_models.codec import Encoding
from genicon_models.components import Components
from genicon_models.model import Context, Drawn, OperatorModel
from genicon_models.networks.least_squares import LeastSquaresModel, Solved
from genicon_models.networks.routing import Router
from genicon_models.spec import ModelSpec

# A variable that varies less than this share of what it does over all kinds has no basis of its own.
CONSTANT = 1e-3
# In prediction the likeliest few are tried on the demos. The first stays unless another has under a third of its error.
TRIED, FEWEST_DEMOS_TO_TRY, FIRST_CHOICE_BONUS = 4, 2, 2.2


@dataclass(frozen=True)
class Routed:
    expert: LeastSquaresModel
    prompts: Int[Tensor, " _"]
    context: Context[Solved]


def samples_by_expert(components: Mapping[str, Components], kinds: int) -> list[dict[str, Float64[Tensor, "_ _"]]]:
    """The sample holds as many pairs of each kind in turn. The last expert has them all."""
    whole = {name: found.sample for name, found in components.items()}
    return [*({name: sample.chunk(kinds)[kind] for name, sample in whole.items()} for kind in range(kinds)), whole]


def components_by_expert(components: Mapping[str, Components], kinds: int) -> list[dict[str, Components]]:
    def own(name: str, sample: Float64[Tensor, "_ _"]) -> Components:
        found = Components.of(replace((overall := components[name]).variable, log_above=None), sample)
        return found if found.sizes[0] > CONSTANT * overall.sizes[0] else overall

    return [{name: own(name, each) for name, each in part.items()} for part in samples_by_expert(components, kinds)]


class ExpertsModel(OperatorModel[list[Routed]]):
    replayable = takes_bfloat16 = False

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        self.experts = [LeastSquaresModel(replace(spec, ranks=ranks, expert_ranks=())) for ranks in spec.expert_ranks]
        self.networks = nn.ModuleList(self.experts)
        self.router = Router(len(self.experts), sum(spec.ranks.values()))

    def fit(self, components: Mapping[str, Components]) -> None:
        super().fit(components)
        self.router.fit(self.codecs, samples_by_expert(components, len(self.experts) - 1))
        for expert, own in zip(self.experts, components_by_expert(components, len(self.experts) - 1), strict=True):
            expert.fit(own)

    def summarise(
        self, batch: Batch, encodings: dict[str, Encoding], bfloat16: bool, earlier: Context[list[Routed]] | None = None
    ) -> list[Routed]:
        ranked = self.router(list(encodings.values()), batch.demos)
        if self.training or batch.demos < FEWEST_DEMOS_TO_TRY:
            return self._route(batch, ranked[:, 0])
        # A Gaussian now and then mistakes one equation for another, which trying the experts on the demos shows.
        misfits = self._misfits(batch, encodings, ranked[:, :TRIED])
        misfits[:, 0] -= FIRST_CHOICE_BONUS
        return self._route(batch, ranked.gather(1, misfits.argmin(dim=1, keepdim=True))[:, 0])

    def _route(self, batch: Batch, chosen: Int[Tensor, " prompt"]) -> list[Routed]:
        routed = []
        for index in chosen.unique().tolist():
            expert, prompts = self.experts[index], (chosen == index).nonzero()[:, 0]
            readings = {name: each.taken(prompts) for name, each in batch.readings.items()}
            routed.append(
                Routed(expert, prompts, expert.read(replace(batch, readings=readings, task=batch.task[prompts])))
            )
        return routed

    def _misfits(
        self, batch: Batch, encodings: dict[str, Encoding], tried: Int[Tensor, "prompt tried"]
    ) -> Float64[Tensor, "prompt tried"]:
        """The mean logarithm of the squared error at the demos' readings, when each is asked as a question too."""
        owners = torch.arange(len(tried), device=tried.device).repeat_interleave(tried.shape[1])
        twice = torch.arange(demos := batch.demos, device=tried.device).repeat(2)
        task = batch.task[owners, :1].expand(-1, demos)
        readings = {
            name: each.taken(owners[:, None], twice).hiding(torch.full_like(task, name in self.spec.predicted).bool())
            for name, each in batch.readings.items()
        }
        routed, misfits = self._route(Batch(readings, task, demos), tried.flatten()), []
        for name in self.spec.predicted:
            codec, encoding = self.codecs[name], encodings[name]
            answers = [each.expert.codecs[name].complete(each.context.summary.answers[name].mean) for each in routed]
            apart = codec.project(_in_order(routed, answers)) - encoding.coefficients[owners, :demos]
            factors = encoding.factor[encoding.design[owners, :demos]]
            misfits.append((apart[..., None] * factors).sum(dim=-2).square().sum(dim=-1).log1p().mean(dim=1))
        return torch.stack(misfits).mean(dim=0).nan_to_num(torch.inf).view(tried.shape)

    def draw(
        self, context: Context[list[Routed]], noise: Float[Tensor, "prompt question sample noise"], bfloat16: bool
    ) -> dict[str, Drawn]:
        parts = [
            each.expert.draw(each.context, noise[each.prompts, ..., : each.expert.spec.noise_width], bfloat16)
            for each in context.summary
        ]
        drawn = {}
        for name in self.spec.predicted:
            baseline, change, sizes = (
                _in_order(context.summary, [vars(part[name])[key] for part in parts]) for key in vars(parts[0][name])
            )
            drawn[name] = Drawn(baseline, change, sizes)
        return drawn

    def unit_of_error(self, context: Context[list[Routed]], name: str) -> Float64[Tensor, "..."]:
        return _in_order(context.summary, [each.expert.unit_of_error(each.context, name) for each in context.summary])

    def scored_stride(self, name: str) -> int:
        return self.experts[-1].scored_stride(name)

    def own_loss(
        self, context: Context[list[Routed]], answers: dict[str, Float[Tensor, "prompt question _"]]
    ) -> Float[Tensor, ""]:
        losses = [
            each.expert.own_loss(each.context, {name: values[each.prompts] for name, values in answers.items()})
            * len(each.prompts)
            for each in context.summary
        ]
        return torch.stack(losses).sum() / len(context.batch.task)

    def parameter_groups(self) -> list[list[nn.Parameter]]:
        return [group for expert in self.experts for group in expert.parameter_groups()]


def _in_order(routed: list[Routed], parts: list[Tensor]) -> Tensor:
    """From each expert's prompts back to the batch's."""
    return torch.cat(parts)[torch.cat([each.prompts for each in routed]).argsort()]
