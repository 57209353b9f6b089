"""Scoring a trained model on validation operators."""

from typing import Any

from genicon_models.model import OperatorModel
from genicon_models.predictor import Predictor
from pipeline.config.experiment import fingerprint
from pipeline.registry.tracking import Run
from pipeline.report.examples import examples_figure
from pipeline.report.verdict import judge_scores
from pipeline.runtime.console import say
from pipeline.runtime.errors import StageFailedError
from pipeline.sampling.findings import Findings
from pipeline.sampling.held_out import HeldOut
from pipeline.sampling.jobs import Options, held_out_job
from pipeline.stages.inputs import Lesson

VALIDATION_OPERATORS = 400
VALIDATION_SAMPLES = 128
# Where each sample takes a pass of the whole network, and there is no GPU.
SLOW_VALIDATION = (32, 64)


def validate(model: OperatorModel, lesson: Lesson, run: Run, step: int, on_gpus: bool) -> tuple[dict[str, Any], float]:
    """Figures by task and variable, and one score that ranks versions: CRPS over the truth's size."""
    predictor, validation, relative = Predictor(model, {}), {}, []
    slow = model.spec.architecture.token_per_point and not on_gpus
    operators, samples = SLOW_VALIDATION if slow else (VALIDATION_OPERATORS, VALIDATION_SAMPLES)
    options = Options(samples=samples, seed=0, keep_samples=1, allow_gpus=on_gpus)
    stores = lesson.stores if lesson.stores[0].member else lesson.stores[:1]
    for task in lesson.tasks:
        held_out = HeldOut(stores, model.spec, task, "validation", options.seed, sweep=False)
        findings = Findings()
        for answers in held_out_job(predictor, held_out, operators, options).run(None, "Scoring"):
            findings.merge(answers.findings)
        validation[task] = findings.metrics()["scores"]
        if any(figures["crps"] is None for figures in validation[task].values()):
            raise StageFailedError(
                "The model's predictions are not finite, and it was not registered. Lower train.learning_rate."
            )
        relative += [scores.crps / (scores.absolute_truth or 1) for scores in findings.scores.values()]
        picture = examples_figure(findings.examples, model.spec, lesson.experiment.units)
        run.client.log_text(run.id, picture.decode(), f"predictions_{task}.svg")
        for sentence in judge_scores(validation[task], "validation operators").details[: len(validation[task])]:
            say(f"{task}: {sentence}")
    run.log_metrics({"validation": validation}, step)
    return validation, float(sum(relative) / len(relative))


def validation_identity(model: OperatorModel, lesson: Lesson, validation: dict[str, Any]) -> str:
    """The same for two models that were scored on the same prompts."""
    tasks = lesson.experiment.model_dump(mode="json", include={"views": True, "tasks": set(lesson.tasks)})
    # Not the store's identity: extending a store leaves its first validation operators as they were.
    questions = [figures["questions"] for task in validation.values() for figures in task.values()]
    data = lesson.stores[0].posed.data_settings()
    return fingerprint([data, questions, tasks, model.spec.architecture.max_demos])
