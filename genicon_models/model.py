"""What every in-context operator network shares: codecs for its variables, and the way from a prompt to samples."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from jaxtyping import Float, Float64
from torch import Tensor, nn

from genicon_models.batch import Batch
from genicon_models.calibration import Calibration
from genicon_models.codec import Codec, Encoding
from genicon_models.components import Components
from genicon_models.spec import LARGEST_LOG, ModelSpec, Variable

NEGLIGIBLE_DOUBT = 1e-3
# Where the relative part of point noise starts from, before training.
FIRST_RELATIVE_NOISE = 0.02
# The logarithms of a noisy variable's additive and relative noise.
NOISE_SIZES = 2


@dataclass(frozen=True)
class Context[Summary]:
    """What the model made of a batch. Samples need only this and η."""

    batch: Batch
    encodings: dict[str, Encoding]
    summary: Summary  # of the network's own kind


@dataclass(frozen=True)
class Drawn:
    """A network's samples of one variable on its grid, as a baseline and each sample's change to it.

    Kept apart so that a large offset, such as 300 K, costs the changes none of their digits.
    """

    baseline: Float64[Tensor, "prompt question grid"]
    change: Float[Tensor, "prompt question sample grid"]
    noise_sizes: Float[Tensor, "prompt question sample size"]  # none unless the variable is scattered


@dataclass(frozen=True)
class Generated:
    """`scatter` is the standard deviation that measuring adds at each point, in the user's units."""

    variable: Variable
    baseline: Float64[Tensor, "prompt question grid"]
    change: Float[Tensor, "prompt question sample grid"]
    scatter: Float[Tensor, "prompt question sample grid"] | None

    def measured(self, normals: Tensor | float) -> Float[Tensor, "prompt question sample grid"]:
        """The changes to the baseline, with the noise that measuring would add."""
        if self.scatter is None:
            return self.change
        if not (unit := self.variable.log_above):
            return self.change + self.scatter * normals
        baseline = self.baseline[:, :, None].float()
        values = _unscaled(baseline + self.change, unit) + self.scatter * normals
        return (self.variable.bounded(values) / unit).asinh() - baseline


def _unscaled(values: Float[Tensor, "*values"], unit: float) -> Float[Tensor, "*values"]:
    return unit * values.clamp(-LARGEST_LOG, LARGEST_LOG).sinh()


class OperatorModel[Summary](nn.Module, ABC):
    # Whether a training step never waits for the device, so that a CUDA graph can replay it.
    replayable = True
    # Whether its errors are so large that bfloat16's three digits cost nothing.
    takes_bfloat16 = True
    # Whether each sample takes a pass of all the layers, so that training and the trust check make do with fewer.
    samples_are_dear = False

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.spec, self.calibration = spec, Calibration()
        # Registered by position, because a user's name for a variable may be one that torch reserves.
        self.codecs = {
            name: Codec(variable, spec.ranks[name], spec.architecture) for name, variable in spec.variables.items()
        }
        self.slots = nn.ModuleList(self.codecs.values())

    def fit(self, components: Mapping[str, Components]) -> None:
        """Takes from the training data what is measured rather than learned."""
        for name, codec in self.codecs.items():
            codec.fit(components[name])

    @abstractmethod
    def summarise(
        self, batch: Batch, encodings: dict[str, Encoding], bfloat16: bool, earlier: Context[Summary] | None = None
    ) -> Summary:
        """The work that all samples share. A batch of questions alone takes its demos from an `earlier` context."""

    @abstractmethod
    def draw(
        self, context: Context[Summary], noise: Float[Tensor, "prompt question sample noise"], bfloat16: bool
    ) -> dict[str, Drawn]:
        """A sample of each predicted variable for each η."""

    def unit_of_error(self, context: Context[Summary], name: str) -> Float64[Tensor, "..."]:
        """What scores measure errors in. It may depend on the prompt: a score stays proper under any such weight."""
        return self.codecs[name].spread

    def scored_stride(self, name: str) -> int:
        """Scores look at one in this many of a variable's grid points."""
        return 1

    @property
    def slope_weight(self) -> float:
        """How much scores look at the steps between neighbouring points too, which keeps samples from being jagged."""
        return 0.0

    def own_loss(
        self, context: Context[Summary], answers: dict[str, Float[Tensor, "prompt question _"]]
    ) -> Float[Tensor, ""] | float:
        """What a network adds to the score, to train its inner parts directly."""
        return 0.0

    def parameter_groups(self) -> list[list[nn.Parameter]]:
        """Each has a rate of its own, and its gradient is clipped by itself. Weight decay acts on a head's."""
        return [list(self.parameters())]

    def tokens_per_sample(self, batch: Batch) -> int:
        """A measure of the memory that `draw` takes for one sample of every question."""
        return batch.task.numel() * self.spec.architecture.patches

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def size(self) -> int:
        return sum(weights.numel() for weights in self.parameters())

    @property
    def spreads(self) -> dict[str, float]:
        return {name: float(codec.spread) for name, codec in self.codecs.items()}

    def encode(self, batch: Batch) -> dict[str, Encoding]:
        return {name: codec.encode(batch.readings[name]) for name, codec in self.codecs.items()}

    def read(self, batch: Batch, bfloat16: bool = False) -> Context[Summary]:
        encodings = self.encode(batch)
        return Context(batch, encodings, self.summarise(batch, encodings, bfloat16))

    def generate(
        self, context: Context[Summary], noise: Float[Tensor, "prompt question sample noise"], bfloat16: bool = False
    ) -> dict[str, Generated]:
        functions = {}
        for name, drawn in self.draw(context, noise, bfloat16).items():
            baseline, change, scatter = drawn.baseline, drawn.change, None
            for index, task in enumerate(self.spec.tasks.values()):
                if name in task.same_mean:
                    shift = self._shift_to_mean(context, task.same_mean[name], baseline, change)
                    change = change + (shift * (context.batch.task == index)[..., None])[..., None]
            if name in self.spec.scattered:
                additive, relative = drawn.noise_sizes.clamp(-12, 6).exp().split(1, dim=-1)
                size, floor = baseline[:, :, None].float() + change.detach(), self.codecs[name].noise.float()
                if unit := self.spec.variables[name].log_above:
                    # Noise on the logarithm would have wild tails, once its own size is in doubt.
                    size = _unscaled(size, unit)
                    floor = FIRST_RELATIVE_NOISE * (size.abs().amax(dim=-1, keepdim=True) + unit)
                scatter = torch.hypot(additive * floor, relative * FIRST_RELATIVE_NOISE * size)
            functions[name] = Generated(self.spec.variables[name], baseline, change, scatter)
        return functions

    def _shift_to_mean(
        self,
        context: Context[Summary],
        condition: str,
        baseline: Float64[Tensor, "prompt question grid"],
        change: Float[Tensor, "prompt question sample grid"],
    ) -> Float[Tensor, "prompt question sample"]:
        """What gives each sample the condition's mean, as far as the readings determine that."""
        encoding, demos = context.encodings[condition], context.batch.demos
        completed = self.codecs[condition].complete(encoding.coefficients[:, demos:])
        lacking = completed.mean(dim=-1) - baseline.mean(dim=-1)
        free = (encoding.mean_doubt[:, demos:] - NEGLIGIBLE_DOUBT).relu()
        return lacking.float()[..., None] - change.mean(dim=-1) * (1 - free[..., None])
