"""A network for one function on a ring whose mean is kept, such as a conservation law's state.

Its layers move learned channels round the ring. How far is read from the demos, in rounds: the network answers its
own demos, and learned equations turn its errors into better distances. It knows no flux and takes no time steps.
"""

from dataclasses import dataclass

import torch
from jaxtyping import Float, Float64, Int
from torch import Tensor, nn

from genicon_models.batch import Batch
from genicon_models.codec import Encoding
from genicon_models.model import Context, Drawn, OperatorModel
from genicon_models.networks.baseline import Baseline
from genicon_models.networks.ring_layers import FINE, RingLayer
from genicon_models.networks.ring_reader import USUAL_DISTANCE, Operator, RingReader
from genicon_models.products import rows_of, times_own
from genicon_models.spec import PAIR_NOISE, PATCH_NOISE, RING_CHANNELS, ModelSpec

ROUNDS = 5
# In prediction the middle ones are taken twice, which brings the fastest waves home.
LONGER_READING = (0, 1, 1, 2, 2, 3, 3, 4)
# The condition's doubt, how much of the answer is given and what it is, and noise.
EXTRAS = 3 + PATCH_NOISE
# Of the earlier rounds' distances from the last one's, against the score.
GUIDANCE = 0.02
SLOPE_WEIGHT = 1.5
# The logarithm of a prior's size, over its first.
WIDE_PRIOR = 1.0


@dataclass(frozen=True)
class Posed:
    """Questions, in spreads from the mean."""

    rounds: list[Operator]
    start: Float[Tensor, "prompt question cell"]
    # What takes normals to the doubt that its readings leave in a start, for each design; and each question's design.
    roots: Float[Tensor, "design cell cell"]
    design: Int[Tensor, "prompt question"]
    extras: Float[Tensor, "3 prompt question cell"]
    baselines: dict[str, Baseline]
    vagueness: Float[Tensor, "prompt question 1"]


class RingModel(OperatorModel[Posed]):
    """Demos are always read in the direction of the first task."""

    takes_bfloat16, samples_are_dear = False, True

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        width, depth, tasks = spec.architecture.width, spec.architecture.depth, list(spec.tasks.values())
        self.names = tasks[0].variables
        self.cells = spec.variables[self.names[0]].size
        self.reader = RingReader(RING_CHANNELS, width, ROUNDS)
        self.layers = nn.ModuleList(
            RingLayer(RING_CHANNELS, width, EXTRAS, 1 + 2 * (index % 2)) for index in range(depth)
        )
        self.asked = nn.Parameter(torch.randn(len(tasks), width))
        self.shares = nn.Parameter(torch.zeros(len(tasks), depth))
        self.register_buffer(
            "backward", torch.tensor([task.variables != self.names for task in tasks]), persistent=False
        )
        if spec.architecture.generative:
            self.pair_noise = nn.Parameter(0.3 * torch.randn(PAIR_NOISE, width))
            self.wander = nn.Linear(width, PAIR_NOISE)
            places = (
                torch.arange(self.cells) / self.cells
                - torch.arange(patches := spec.architecture.patches)[:, None] / patches
            )
            bumps = (-(patches * (torch.pi * places).sin() / torch.pi).square()).exp()
            self.register_buffer("bumps", bumps / bumps.norm(dim=0), persistent=False)

    def summarise(
        self, batch: Batch, encodings: dict[str, Encoding], bfloat16: bool, earlier: Context[Posed] | None = None
    ) -> Posed:
        """Always in full precision: a distance needs more digits than bfloat16 has."""
        demos, unit = batch.demos, self.codecs[self.names[0]]
        values, variances, designs, roots = [], [], [], list[Tensor]()
        for name in self.names:
            codec, encoding = self.codecs[name], encodings[name]
            values.append(((codec.complete(encoding.coefficients) - unit.mean) / unit.spread).float())
            root = (encoding.root @ (codec.basis.T / unit.spread)).float()
            variances.append(root.square().sum(dim=1)[encoding.design])
            designs.append(sum(map(len, roots)) + encoding.design[:, demos:])
            roots.append(nn.functional.pad(root, (0, 0, 0, self.cells - root.shape[1])))
        both, doubts = torch.stack(values), torch.stack(variances).sqrt()
        signs = (1 + 100 * doubts).log() / 2
        rounds = (
            earlier.summary.rounds
            if earlier
            else self._read_demos(both[0, :, :demos], both[1, :, :demos], signs[:, :, :demos])
        )

        backward = self.get_buffer("backward")[batch.task][..., None]
        (start, given), (sign, _), (doubt, lacking) = (
            part[:, :, demos:].flip(0).where(backward, part[:, :, demos:]) for part in (both, signs, doubts)
        )
        known = (1 - 2 * lacking).relu()
        vagueness = doubt.mean(dim=-1, keepdim=True) + (
            doubts[:, :, :demos].sum(dim=0).mean(dim=-1).amin(dim=1)[:, None, None] if demos else 1
        )
        return Posed(
            rounds,
            start,
            torch.cat(roots),
            designs[1].where(backward[..., 0], designs[0]),
            torch.stack([sign, known, given]),
            {name: Baseline.where_settled(self.codecs[name], encodings[name], demos) for name in self.spec.predicted},
            (1 + 10 * vagueness) * (1 + backward),
        )

    def _read_demos(
        self,
        first: Float[Tensor, "prompt demo cell"],
        second: Float[Tensor, "prompt demo cell"],
        doubts: Float[Tensor, "2 prompt demo cell"],
    ) -> list[Operator]:
        prompts, demos, _ = first.shape
        rounds, predicted = [self.reader.unread(prompts)], first
        for turn in range(ROUNDS) if self.training else LONGER_READING:
            if turn and demos:
                with torch.no_grad():
                    numbers, code = (part.repeat_interleave(demos, 0) for part in (rounds[-1].numbers, rounds[-1].code))
                    extras = nn.functional.pad(doubts[:1].flatten(1, 2), (0, 0, 0, 0, 0, EXTRAS - 1))
                    task = torch.zeros(len(code), dtype=torch.long, device=code.device)
                    predicted = self._carry(first.flatten(0, 1), numbers, code, task, extras).view_as(first)
            rounds.append(self.reader(turn, self.layers[0].lift, rounds[-1], predicted, second, doubts))
        return rounds[1:]

    def _carry(
        self,
        values: Float[Tensor, "function cell"],
        numbers: Float[Tensor, "function number"],
        code: Float[Tensor, "function width"],
        task: Tensor,
        extras: Float[Tensor, "extra function cell"],
    ) -> Float[Tensor, "function cell"]:
        distances = numbers @ self.reader.basis.T * (USUAL_DISTANCE * self.cells / 100)
        shares = rows_of(self.shares.softmax(dim=1) * (1 - 2 * self.get_buffer("backward")[:, None].float()), task)
        code = code + rows_of(self.asked, task)
        for layer, share in zip(self.layers, shares.T, strict=True):
            lacking = (extras[2] - values) * extras[1]
            values = layer(values, distances * share[:, None], code, torch.cat([extras[:2], lacking[None], extras[3:]]))
        return values

    def draw(
        self, context: Context[Posed], noise: Float[Tensor, "prompt question sample noise"], bfloat16: bool
    ) -> dict[str, Drawn]:
        posed, shape, operator = context.summary, noise.shape[:3], context.summary.rounds[-1]
        start, numbers, code = posed.start[:, :, None], operator.numbers[:, None, None], operator.code[:, None, None]
        local = start.new_zeros(PATCH_NOISE, *shape, self.cells)
        if self.spec.architecture.generative:
            sizes = [RING_CHANNELS, PAIR_NOISE, PATCH_NOISE * self.spec.architecture.patches, self.cells]
            shared, own, by_patch, by_cell = noise.split(sizes, dim=-1)
            start = start + times_own(by_cell.flatten(0, 1), posed.design.flatten(), posed.roots).view_as(by_cell)
            # Forward, all doubt is about the operator or the network, and so lasts through a rollout.
            own = own.where(self.get_buffer("backward")[context.batch.task][..., None, None], shared[..., -PAIR_NOISE:])
            wander = FINE**2 * own * self.wander(code + rows_of(self.asked, context.batch.task[:, :, None])).exp() / 4
            numbers = (
                numbers + shared @ operator.root[:, None] + nn.functional.pad(wander, (0, RING_CHANNELS - PAIR_NOISE))
            )
            code = code + own @ self.pair_noise
            local = by_patch.unflatten(-1, (PATCH_NOISE, -1)).movedim(-2, 0) @ self.get_buffer("bumps")
        extras = torch.cat([posed.extras[:, :, :, None].expand(-1, *shape, -1), local]).flatten(1, 3)
        start, numbers, code = (part.expand(*shape, -1).flatten(0, 2) for part in (start, numbers, code))
        task = context.batch.task[..., None].expand(shape).flatten()
        answers = self._carry(start, numbers, code, task, extras).unflatten(0, shape)
        unit, drawn = self.codecs[self.names[0]], {}
        for name, baseline in posed.baselines.items():
            offset = (unit.mean - self.codecs[name].mean).float()
            change = (answers * unit.spread.float() + offset) * baseline.share[:, :, None]
            if self.spec.architecture.generative:
                change = change.addcmul(baseline.doubt[:, :, None], noise[..., RING_CHANNELS, None])
            drawn[name] = Drawn(baseline.values, change, change[..., :0])
        return drawn

    def unit_of_error(self, context: Context[Posed], name: str) -> Float64[Tensor, "..."]:
        """Prompts with gaps have far larger errors, and would drown out the whole ones."""
        return self.codecs[name].spread * context.summary.vagueness.double()

    def own_loss(
        self, context: Context[Posed], answers: dict[str, Float[Tensor, "prompt question _"]]
    ) -> Float[Tensor, ""]:
        """No gradient passes from round to round, so each learns to go straight to where the last one ends."""
        *earlier, last = context.summary.rounds
        weights = last.shown / (1 + last.shown.sum(dim=-1, keepdim=True)) / context.summary.vagueness[:, 0]
        basis = self.reader.basis.detach()
        gaps = torch.stack([(each.numbers - last.numbers.detach()) @ basis.T for each in earlier])
        # Samples that go round the ring by chance give no gradient to narrow them, so the prior could widen for ever.
        too_wide = (torch.stack([each.log_scales for each in context.summary.rounds]) - WIDE_PRIOR).relu()
        return GUIDANCE * ((gaps.abs().log1p() * weights).sum(dim=-1).mean() + too_wide.square().mean())

    @property
    def slope_weight(self) -> float:
        return SLOPE_WEIGHT

    def tokens_per_sample(self, batch: Batch) -> int:
        return batch.task.numel() * self.cells // 4
