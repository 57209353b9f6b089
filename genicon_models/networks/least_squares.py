"""A network that writes linear equations, and solves them.

The solution of a differential equation depends on its inputs in a complicated way, but the equation itself is
simple in them. So each demo gives equations for a few numbers that stand for the operator, and each question gives
equations for its answer's coefficients. Their terms are learned products of the features. How much each equation
counts is learned too, which makes the solution a Gaussian; the head then gives it the shape that it should have.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from jaxtyping import Bool, Float, Float64
from torch import Tensor, nn

from genicon_models.batch import Batch
from genicon_models.codec import Codec, Encoding
from genicon_models.components import Components
from genicon_models.model import NOISE_SIZES, Context, Drawn, OperatorModel
from genicon_models.networks.equations import Equations, small_mlp
from genicon_models.networks.gaussians import Gaussian
from genicon_models.networks.head import Head
from genicon_models.networks.shaping import Edges, Tails
from genicon_models.networks.sharing import Sharing
from genicon_models.spec import OPERATOR_NOISE, ModelSpec

ROWS_PER_DEMO = 12
SPARE_ROWS = 2
SCORED_POINTS = 2
# The head must find sharp features of the solution, such as the edge of a prior, from a faint signal.
MAGNIFIED = 5
# No direction of an answer is asked to be surer than this share of its whole spread. Otherwise the optimiser's noise
# in the surest equations would leak into the doubtful directions, which are the ones that users see.
LEAST_SHARE_OF_SPREAD = 3e-3
# Components below this share of the first are blurred less, or early on no equation could say anything about them.
SMALL_COMPONENT = 0.1


@dataclass(frozen=True)
class Solved:
    tokens: Float[Tensor, "prompt question width"]
    answers: dict[str, Gaussian]
    turn: tuple[Float[Tensor, "prompt question _ _"], ...]  # from `Sharing`
    read: tuple[Gaussian, Float[Tensor, "prompt misfit"]]  # from the demos


class LeastSquaresModel(OperatorModel[Solved]):
    """Each layer of depth after the first writes the demos' equations anew, knowing the last one's solution."""

    takes_bfloat16 = False
    is_condition: Bool[Tensor, "task value"]

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        width, depth, tasks = spec.architecture.width, spec.architecture.depth, spec.tasks.values()
        values = sum(codec.width for codec in self.codecs.values())
        signs = sum(codec.inputs for codec in self.codecs.values()) - values + spec.architecture.max_demos
        self.unknowns = unknowns = min(2 + 2 * depth, ROWS_PER_DEMO)
        self.ranks = [spec.ranks[name] for name in spec.predicted]
        self.rounds = nn.ModuleList(
            Equations(width, values + known, signs + known, [(ROWS_PER_DEMO, unknowns)], depth > 1)
            for known in [0, *[unknowns] * (depth - 1)]
        )
        values, signs = values + unknowns, signs + unknowns + len(tasks)
        shapes = [(rank + SPARE_ROWS, rank) for rank in self.ranks]
        self.from_question = Equations(width, values, signs, shapes, depth > 1)
        self.edges = nn.ModuleList(Edges(spec.variables[name].size) for name in spec.predicted)
        self.misfits = small_mlp(ROWS_PER_DEMO, width)
        found = values + signs + 2 * sum(self.ranks) + 2 * len(self.ranks)
        self.context = small_mlp(found + 2 * width, width)
        self.sizes = [NOISE_SIZES * (name in spec.scattered) for name in spec.predicted]
        self.head = Head(spec, sum(self.ranks) + sum(self.sizes))
        self.sharing = Sharing(found, width, self.ranks) if spec.architecture.generative else None
        self.tails = Tails(width, sum(self.ranks)) if spec.architecture.generative else None
        owners = [name for name, codec in self.codecs.items() for _ in range(codec.width)]
        given = torch.tensor([[name in task.condition for name in owners] for task in tasks])
        self.register_buffer("is_condition", given, persistent=False)

    def fit(self, components: Mapping[str, Components]) -> None:
        super().fit(components)
        for name, edges in zip(self.spec.predicted, self.edges, strict=True):
            edges.get_buffer("extremes").copy_(torch.stack(components[name].sample.aminmax(dim=0)))

    def summarise(
        self, batch: Batch, encodings: dict[str, Encoding], bfloat16: bool, earlier: Context[Solved] | None = None
    ) -> Solved:
        """Always in full precision, which is the point of this network."""
        demos = batch.demos
        values = torch.cat([each.features[:, :, 0] for each in encodings.values()], dim=-1)
        # A rough equation is of use beside few demos, and only harms beside many. So each pair knows their number.
        counted = (
            torch.arange(self.spec.architecture.max_demos, device=values.device)
            < (earlier.batch if earlier else batch).demos
        )
        signs = torch.cat([*map(_signs, encodings.values()), counted.expand(*values.shape[:2], -1)], dim=-1)
        lack = None
        if self.spec.architecture.exact_demos:
            lacks = [_lack(self.codecs[name], each)[:, :demos] for name, each in encodings.items()]
            lack = torch.cat(lacks, dim=-1).mean(dim=-1, keepdim=True)
        operator, misfits = (
            earlier.summary.read if earlier else self._read_demos(values[:, :demos], signs[:, :demos], lack)
        )

        asked = torch.cat([signs[:, demos:], nn.functional.one_hot(batch.task, len(self.spec.tasks))], dim=-1)
        question = _knowing(operator, values[:, demos:] * self.is_condition[batch.task], asked)
        answers = {}
        for name, rows in zip(self.spec.predicted, self.from_question(*question), strict=True):
            # The prior is the codec's, given whatever part of the answer the question came with.
            begun = encodings[name]
            precision = (begun.factor @ begun.factor.mT)[begun.design[:, demos:]]
            answers[name] = Gaussian.solving(rows, begun.coefficients[:, demos:], precision)
        solutions = [part for mean, doubt in map(_as_inputs, answers.values()) for part in (MAGNIFIED * mean, doubt)]
        near = [edges(self.codecs[name], answers[name]) for name, edges in zip(answers, self.edges, strict=True)]
        # Detached, so that the head's noisy gradients leave the equations alone.
        found = torch.cat([*question, *solutions, *near], dim=-1).detach()
        tokens = self.context(torch.cat([found, misfits[:, None].expand(*found.shape[:2], -1)], dim=-1))
        return Solved(tokens, answers, self.sharing(found) if self.sharing else (), (operator, misfits))

    def _read_demos(
        self,
        values: Float[Tensor, "prompt demo value"],
        signs: Float[Tensor, "prompt demo sign"],
        lack: Float[Tensor, "prompt demo 1"] | None,
    ) -> tuple[Gaussian, Float[Tensor, "prompt misfit"]]:
        """The operator, and how the demos lie around it. That tells the head what least squares cannot."""
        demos, most = values.shape[1], max(1, self.spec.architecture.max_demos)
        identity = torch.eye(self.unknowns, dtype=torch.float64, device=values.device)
        inputs = values, signs
        for equations in self.rounds:
            (rows,) = equations(*inputs, lack)
            # More demos than in training weigh as much together as the most seen then.
            pooled = rows.flatten(1, 2) * (most / max(most, demos)) ** 0.5
            operator = Gaussian.solving(pooled, identity.new_zeros(1, self.unknowns), identity[None])
            inputs = _knowing(operator, values, signs)
        misfits = (rows * nn.functional.pad(operator.mean.float(), (0, 1), value=-1.0)[:, None, None]).sum(dim=-1)
        each = nn.functional.pad(self.misfits(misfits.detach().asinh()), (0, 0, 0, 1))
        return operator, torch.cat([each.sum(dim=1) / max(1, demos), each.amax(dim=1)], dim=-1)

    def draw(
        self, context: Context[Solved], noise: Float[Tensor, "prompt question sample noise"], bfloat16: bool
    ) -> dict[str, Drawn]:
        tokens = context.summary.tokens[:, :, None]
        if self.sharing:
            noise = self.sharing.mixed(noise, *context.summary.turn)
        outputs = self.head(tokens, noise)[..., 0, :]
        standardised, sizes = outputs.split([sum(self.ranks), sum(self.sizes)], dim=-1)
        if self.tails:
            standardised = standardised + self.tails(tokens, noise[..., OPERATOR_NOISE:][..., : sum(self.ranks)])
        parts = zip(self.spec.predicted, standardised.split(self.ranks, -1), sizes.split(self.sizes, -1), strict=True)
        drawn = {}
        for name, part, noise_sizes in parts:
            codec, answer = self.codecs[name], context.summary.answers[name]
            change = part @ answer.root.float() @ codec.basis.T.float()
            drawn[name] = Drawn(codec.complete(answer.mean), change, noise_sizes)
        return drawn

    def unit_of_error(self, context: Context[Solved], name: str) -> Float64[Tensor, "..."]:
        """Each question's own spread. Otherwise prompts that leave much in doubt would drown out the exact ones."""
        codec = self.codecs[name]
        variances = context.summary.answers[name].variances * codec.basis.square().mean(dim=0)
        return (variances.sum(dim=-1, keepdim=True) + codec.noise.square().mean() * codec.variable.noisy).sqrt()

    def parameter_groups(self) -> list[list[nn.Parameter]]:
        """The equations' gradient is far the longest and swings widely. Clipped with it, the head's would swing too."""
        equations = [*self.rounds.parameters(), *self.from_question.parameters()]
        return [equations, [weights for weights in self.parameters() if all(weights is not each for each in equations)]]

    def scored_stride(self, name: str) -> int:
        """The likelihood sees every point, so a few for each coefficient are enough."""
        variable = self.spec.variables[name]
        # In two coordinates a stride could keep to one edge.
        return max(1, variable.size // (SCORED_POINTS * self.spec.ranks[name])) if len(variable.axes) == 1 else 1

    def own_loss(
        self, context: Context[Solved], answers: dict[str, Float[Tensor, "prompt question _"]]
    ) -> Float[Tensor, ""]:
        """The likelihood scores each equation directly, and so finds exact ones far sooner than a score of samples."""
        losses, standardised = [], []
        for name, answer in context.summary.answers.items():
            codec, seen = self.codecs[name], ~answers[name].isnan()
            centred, asked = (answers[name] - codec.mean).nan_to_num(), seen.any(dim=-1)
            squares, unit = codec.basis.square().sum(dim=0), self.unit_of_error(context, name)
            if codec.variable.noisy or name in context.batch.gapped:
                truth, doubt = answer.given(codec.basis, centred, seen / codec.noise.square())
            else:
                truth, doubt = centred @ (codec.basis / squares), torch.diag(codec.noise.square() / squares)
            blur = (LEAST_SHARE_OF_SPREAD * unit) ** 2 * len(codec.mean) / (squares + SMALL_COMPONENT**2 * squares[0])
            losses.append((answer.surprise(truth, doubt, blur) * asked).mean())
            if self.sharing:
                standardised.append(torch.stack(answer.standardised(truth, doubt)).float() * asked[..., None])
        loss = torch.stack(losses).sum().float()
        return loss + self.sharing.loss(context.summary.turn[1], *torch.cat(standardised, -1)) if self.sharing else loss


def _signs(encoding: Encoding) -> Float[Tensor, "prompt pair sign"]:
    """The features' doubts span many orders of magnitude, and each of them matters here."""
    width = encoding.features.shape[-1]
    return torch.cat([1 + encoding.doubt[:, :, 0, :width].log() / 2, encoding.doubt[:, :, 0, width:]], dim=-1)


def _lack(codec: Codec, encoding: Encoding) -> Float[Tensor, "prompt pair feature"]:
    """The logarithm of each feature's doubt, over that which a whole and unrounded reading leaves."""
    least = (1 + (codec.basis / codec.noise[..., None]).square().sum(dim=0)) ** -0.25
    return (encoding.doubt[:, :, 0, : codec.width] / least.float()).log().relu()


def _as_inputs(solved: Gaussian) -> tuple[Float[Tensor, "*systems unknown"], Float[Tensor, "*systems unknown"]]:
    return solved.mean.float(), solved.variances.log().float() / 8


def _knowing(
    operator: Gaussian, values: Float[Tensor, "prompt pair _"], signs: Float[Tensor, "prompt pair _"]
) -> tuple[Float[Tensor, "prompt pair _"], Float[Tensor, "prompt pair _"]]:
    """With the operator's estimate among the values, and its doubt among the signs."""
    mean, doubt = (part[:, None].expand(*values.shape[:2], -1) for part in _as_inputs(operator))
    return torch.cat([values, mean], dim=-1), torch.cat([signs, doubt], dim=-1)
