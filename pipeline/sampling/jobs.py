"""A batch job: groups of questions, spread over workers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from genicon_models.errors import InputError
from genicon_models.folder import pack_model
from genicon_models.predictor import Predictor
from pipeline.runtime.cluster import may_have_gpus
from pipeline.runtime.console import Progress
from pipeline.runtime.spreading import spread
from pipeline.sampling.held_out import HeldOut
from pipeline.sampling.worker import Answers, Group, Request, answerer, most_columns
from pipeline.scoring.observables import choose_observables
from pipeline.store.layout import FEWEST_OPERATORS
from pipeline.tables.prompts import Posed
from pipeline.tables.summary import cells_in, group_size, in_groups

MAX_SAMPLE_BYTES = 1_000_000_000


@dataclass(frozen=True, kw_only=True)
class Options:
    samples: int
    seed: int
    keep_samples: int | None = None
    exceed: Sequence[str] = ()
    allow_gpus: bool = True


@dataclass(frozen=True)
class BatchJob:
    request: Request
    groups: Sequence[Group]
    cells: int

    def run(self, workers: int | None, label: str) -> Iterator[Answers]:
        build = partial(answerer, self.request)
        results = spread(build, self.groups, len(self.groups), workers, use_gpus=self.request.use_gpus)
        with Progress(label, len(self.groups)) as progress:
            for done, answers in enumerate(results, start=1):
                yield answers
                progress.show(done)


def table_job(predictor: Predictor, posed: Sequence[Posed], options: Options) -> BatchJob:
    asked = list(dict.fromkeys(name for one in posed for name in one.question.at))
    most = max(most_columns(predictor.spec, one.question.at) for one in posed)
    request = _request(predictor, options, asked, most, len(posed), None)
    return BatchJob(request, in_groups(posed, request.samples), sum(map(cells_in, posed)))


def held_out_job(predictor: Predictor, held_out: HeldOut, operators: int, options: Options) -> BatchJob:
    lengths = held_out.lengths
    size = group_size(predictor.sample_count(options.samples), sum(lengths.values()))
    selections = list(held_out.selections(operators, size))
    if not (questions := sum(map(len, selections))):
        raise InputError(
            f"{held_out.store.location} holds no {held_out.split} operator. Simulate {FEWEST_OPERATORS} or more."
        )
    most = most_columns(predictor.spec, {name: held_out.grids[name] for name in lengths})
    request = _request(predictor, options, list(lengths), most, questions, held_out)
    return BatchJob(request, selections, questions * sum(lengths.values()))


def _request(
    predictor: Predictor,
    options: Options,
    predicted: Sequence[str],
    most_points: int,
    questions: int,
    held_out: HeldOut | None,
) -> Request:
    samples = predictor.sample_count(options.samples)
    fitting = max(1, MAX_SAMPLE_BYTES // (4 * questions * most_points * len(predicted)))
    return Request(
        model=pack_model(predictor.model, {}),
        samples=samples,
        kept_samples=min(samples, options.keep_samples or fitting),
        seed=options.seed,
        observables=choose_observables(options.exceed, predictor.spec, predicted),
        predicted=predicted,
        most_points=most_points,
        questions=questions,
        held_out=held_out,
        use_gpus=options.allow_gpus and may_have_gpus(),
    )
