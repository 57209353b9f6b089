"""From the config and the hardware to the size of the network, the batch, the budget and the workers."""

from collections.abc import Mapping, Sequence
from dataclasses import MISSING, dataclass, fields
from typing import Any

import numpy as np
import torch

from genicon_models.components import SMOOTH_RANK, Components
from genicon_models.errors import InputError
from genicon_models.networks.point_tokens import require_few_tokens
from genicon_models.patches import choose_patches
from genicon_models.spec import Architecture, Variable
from pipeline.config.equations import Imported
from pipeline.config.experiment import Training
from pipeline.runtime.cluster import Capacity
from pipeline.runtime.console import counted
from pipeline.store.mixtures import MemberViews
from pipeline.store.reading import Store
from pipeline.store.streaming import member_count
from pipeline.store.views import Views

# Up to this many workers share one and the same global batch.
LANES = 8
MAX_THREADS = 4
FUNCTIONS_FOR_BASIS = 8192


@dataclass(frozen=True, kw_only=True)
class Preset:
    width: int
    depth: int
    batch: int
    learning_rate: float
    minutes: float


# By the kind of network, on CPUs and on GPUs.
PRESETS = {
    ("compact", False): Preset(width=64, depth=3, batch=128, learning_rate=5e-3, minutes=3),
    ("compact", True): Preset(width=256, depth=6, batch=4096, learning_rate=2e-3, minutes=5),
    ("patches", False): Preset(width=64, depth=4, batch=32, learning_rate=5e-3, minutes=10),
    ("patches", True): Preset(width=256, depth=8, batch=512, learning_rate=2e-3, minutes=20),
    ("least_squares", False): Preset(width=32, depth=1, batch=128, learning_rate=1.5e-2, minutes=5),
    ("least_squares", True): Preset(width=64, depth=1, batch=2048, learning_rate=1e-2, minutes=5),
    ("ring", False): Preset(width=32, depth=4, batch=8, learning_rate=4e-3, minutes=10),
    ("ring", True): Preset(width=96, depth=6, batch=256, learning_rate=3e-3, minutes=10),
    ("points", False): Preset(width=32, depth=2, batch=8, learning_rate=1e-3, minutes=60),
    ("points", True): Preset(width=128, depth=6, batch=64, learning_rate=1e-4, minutes=600),
}
# Adversarial training takes six updates a step, and is unstable at the rates that suit a score.
ADVERSARIAL_RATE_SHARE = 0.2
FINE_TUNING_RATE_SHARE = 0.2
# How often each of few pairs is a question, and between how many steps that sets the budget.
PASSES, FINE_TUNING_PASSES, FEW_DATA_STEPS = 100, 50, (100, 2500)
LIPSCHITZ = 10.0
SCORED_SAMPLES = 4
# With a token for each point, a layer keeps about this much for each two tokens of a question: under a score, and
# under the adversarial objective, which cannot use fused attention. The default batch fits the memory of a CPU or GPU.
ATTENTION_BYTES = {False: 32, True: 384}
ATTENTION_MEMORY = {False: 4e9, True: 30e9}


@dataclass(frozen=True, kw_only=True)
class Workers:
    count: int
    threads: int
    on_gpus: bool

    def __str__(self) -> str:
        return (
            counted(self.count, "GPU")
            if self.on_gpus
            else f"{counted(self.count, 'CPU worker')} of {counted(self.threads, 'thread')}"
        )


@dataclass(frozen=True, kw_only=True)
class Plan:
    """Everything that decides the weights. The number of workers does not."""

    architecture: Architecture
    lanes: int
    prompts_per_lane: int
    questions: int
    minutes: float | None
    steps: int | None
    learning_rate: float
    bfloat16: bool
    seed: int
    lipschitz: float | None = None  # of the critic; None where the objective is a score
    weight_decay: float = 0.0
    fewer_demos: int | None = None  # than a fine-tuned model takes

    @property
    def most_demos(self) -> int:
        return self.architecture.max_demos if self.fewer_demos is None else self.fewer_demos

    @property
    def samples(self) -> int:
        """For each question in training."""
        if self.lipschitz or not self.architecture.generative:
            return 1
        # Each of the ring network's samples takes a pass of all its layers.
        return 2 if self.architecture.network == "ring" else SCORED_SAMPLES

    def settings(self) -> dict[str, Any]:
        """Without the fields that are at their defaults, so that a new one changes the hash of no earlier run."""
        return _unless_default(self) | {"architecture": _unless_default(self.architecture)}

    @property
    def batch(self) -> int:
        return self.lanes * self.prompts_per_lane

    def progress(self, step: int, seconds: float) -> float:
        return step / self.steps if self.steps else seconds / (60 * (self.minutes or 0))


def _unless_default(settings: Plan | Architecture) -> dict[str, Any]:
    defaults = {
        each.name: each.default if each.default_factory is MISSING else each.default_factory()
        for each in fields(settings)
    }
    return {name: value for name, value in vars(settings).items() if value != defaults[name]}


def fit_workers(capacity: Capacity, wanted: int | None, on_gpus: bool, batch: int | None) -> Workers:
    """As many as fit. Ray Train would wait for ever for more."""
    room = capacity.room(on_gpus)
    count = min(wanted or (room if on_gpus else LANES), room, batch or room)
    threads = max(n for n in range(1, MAX_THREADS + 1) if sum(cpus // n for cpus in capacity.cpus_by_node) >= count)
    return Workers(count=count, threads=1 if on_gpus else threads, on_gpus=on_gpus)


def make_plan(
    settings: Training,
    workers: Workers,
    views: Sequence[Views],
    components: Mapping[str, Components],
    start: Architecture | None = None,
) -> Plan:
    """`start` is that of a model to fine-tune."""
    if start:
        kept = {"network": start.network, "depth": start.depth, "patches": start.patches, "demos": start.max_demos}
        settings = settings.model_copy(
            update=kept | ({} if start.generative else {"objective": "score", "lipschitz": None})
        )
    patches, tiling = choose_patches(
        components.values(), settings.patches if settings.network in ("compact", "ring") else 1
    )
    too_rich = [name for name, found in components.items() if found.rank(1) > SMOOTH_RANK]
    if settings.network == "least_squares" and too_rich and not start:
        raise InputError(
            f"train.network: least_squares takes variables of up to {SMOOTH_RANK} components, and {too_rich[0]} has "
            "more. Use the compact network."
        )
    kind: str = "points" if settings.network.endswith("decoder") else settings.network
    kind = "patches" if kind == "compact" and patches > 1 else kind
    preset, adversarial = PRESETS[kind, workers.on_gpus], settings.objective == "kl"
    pairs = min(view.distinct_pairs(task) for view in views for task in view.tasks)
    demos = min(settings.demos, pairs - 1)
    questions, depth = min(settings.questions, pairs - demos), settings.depth or preset.depth
    kinds = len(views) if isinstance(views[0], MemberViews) else 1
    experts = kinds if kinds > 1 and kind == "least_squares" else 0
    batch = settings.batch or preset.batch * max(1, experts)
    if kind == "points":
        require_few_tokens(tokens := (demos + 1) * sum(variable.size for variable in views[0].variables.values()))
        each = ATTENTION_BYTES[adversarial] * tokens**2 * depth * questions
        batch = settings.batch or max(1, min(batch, int(ATTENTION_MEMORY[workers.on_gpus] // each)))
    lanes = kinds * -(-max(min(LANES, batch), workers.count) // kinds)
    steps = settings.steps
    if not (steps or settings.minutes) and (start or isinstance(views[0].experiment.equation, Imported)):
        steps = _steps_for_few_data(views, batch * questions, FINE_TUNING_PASSES if start else PASSES)
    rate_share = (ADVERSARIAL_RATE_SHARE if adversarial else 1) * (FINE_TUNING_RATE_SHARE if start else 1)
    return Plan(
        fewer_demos=demos if start and demos < start.max_demos else None,
        architecture=start
        or Architecture(
            generative=settings.model == "genicon",
            width=settings.width or preset.width,
            depth=depth,
            patches=patches,
            max_demos=demos,
            tiling=tiling,
            network=settings.network,
            exact_demos=settings.exact_demos and settings.network == "least_squares",
            kinds=experts,
        ),
        lanes=lanes,
        prompts_per_lane=-(-batch // lanes),
        questions=questions,
        minutes=None if steps else settings.minutes or preset.minutes,
        steps=steps,
        learning_rate=settings.learning_rate or preset.learning_rate * rate_share,
        bfloat16=settings.precision == "bfloat16" if settings.precision else workers.on_gpus,
        seed=settings.seed,
        weight_decay=settings.weight_decay,
        lipschitz=settings.lipschitz or (LIPSCHITZ if adversarial else None),
    )


def _steps_for_few_data(views: Sequence[Views], questions_per_step: int, passes: int) -> int | None:
    """In the usual minutes a network would learn them by heart. None where they are too many for that."""
    pairs = sum(
        view.experiment.simulate.operators * view.experiment.simulate.pairs * max(map(view.starting_frames, view.tasks))
        for view in views
    )
    steps = max(FEW_DATA_STEPS[0], passes * pairs // questions_per_step)
    return steps if steps <= FEW_DATA_STEPS[1] else None


def survey(
    stores: Sequence[Store], views: Sequence[Views], variables: Mapping[str, Variable] | None = None
) -> dict[str, Components]:
    """Each variable's principal components, from training operators in the first few shards."""
    random = np.random.default_rng(0)
    taken = []
    for store, view in zip(stores, views, strict=True):
        if view.variables != views[0].variables:
            raise InputError(f"{store.location} has other grids than {stores[0].location}. Train on one of them.")
        shards = range(min(1 if store.member else 8, max(1, store.layout.shards - 1)))
        for shard in shards:
            if not len(rows := store.layout.rows_in(shard, "train")):
                continue
            rows = np.resize(rows, FUNCTIONS_FOR_BASIS // (len(shards) * member_count(stores)))
            taken.append(view.on_grids(view.take(store.read(shard, view.sources), rows, view.task_names[0], 1, random)))
    return {
        name: Components.of(variable, torch.from_numpy(np.concatenate([pairs[name][:, 0] for pairs in taken])))
        for name, variable in (variables or views[0].variables).items()
    }
