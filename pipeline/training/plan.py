"""From the config and the hardware to the size of the network, the batch and the budget."""

from collections.abc import Mapping, Sequence

from genicon_models.components import SMOOTH_RANK, Components
from genicon_models.errors import InputError
from genicon_models.learning.plan import LANES, LIPSCHITZ, Plan, preset_for
from genicon_models.networks.point_tokens import require_few_tokens
from genicon_models.patches import choose_patches
from genicon_models.spec import Architecture
from pipeline.config.equations import Imported
from pipeline.config.experiment import Training
from pipeline.store.mixtures import MemberViews
from pipeline.store.views import Views
from pipeline.training.crew import Workers

# Adversarial training takes six updates a step, and is unstable at the rates that suit a score.
ADVERSARIAL_RATE_SHARE = 0.2
FINE_TUNING_RATE_SHARE = 0.2
# How often each of few pairs is a question, and between how many steps that sets the budget.
PASSES, FINE_TUNING_PASSES, FEW_DATA_STEPS = 100, 50, (100, 2500)
# With a token for each point, a layer keeps about this much for each two tokens of a question: under a score, and
# under the adversarial objective, which cannot use fused attention. The default batch fits the memory of a CPU or GPU.
ATTENTION_BYTES = {False: 32, True: 384}
ATTENTION_MEMORY = {False: 4e9, True: 30e9}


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
    preset, adversarial = preset_for(settings.network, patches, workers.on_gpus), settings.objective == "kl"
    pairs = min(view.distinct_pairs(task) for view in views for task in view.tasks)
    demos = min(settings.demos, pairs - 1)
    questions, depth = min(settings.questions, pairs - demos), settings.depth or preset.depth
    kinds = len(views) if isinstance(views[0], MemberViews) else 1
    experts = kinds if kinds > 1 and settings.network == "least_squares" else 0
    batch = settings.batch or preset.batch * max(1, experts)
    if settings.network.endswith("decoder"):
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
        graphs=settings.graphs,
        seed=settings.seed,
        weight_decay=settings.weight_decay,
        objective=settings.objective,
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
