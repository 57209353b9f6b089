"""A batch job: groups of questions, spread over workers."""

import importlib.metadata
from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property, partial
from hashlib import sha256
from typing import Any, Self

from genicon_models.errors import InputError
from genicon_models.folder import pack_model
from genicon_models.predictor import Predictor
from pipeline.config.experiment import Reporting, fingerprint
from pipeline.runtime.cluster import may_have_gpus
from pipeline.runtime.console import Progress
from pipeline.runtime.shelf import Shelf
from pipeline.runtime.spreading import spread
from pipeline.sampling.held_out import HeldOut
from pipeline.sampling.worker import Answers, Group, Request, Sampling, answerer, most_columns
from pipeline.scoring.observables import choose_observables
from pipeline.store.layout import FEWEST_OPERATORS
from pipeline.tables.prompts import Posed
from pipeline.tables.summary import cells_in, group_size, in_groups

MAX_SAMPLE_BYTES = 1_000_000_000


@dataclass(frozen=True, kw_only=True)
class Options(Sampling):
    keep_samples: int | None = None
    exceed: Sequence[str] = ()
    allow_gpus: bool = True

    @classmethod
    def of(cls, settings: Reporting) -> Self:
        return cls(
            samples=settings.samples,
            seed=settings.seed,
            observables=settings.observables,
            noise_free=settings.noise_free,
        )


@dataclass(frozen=True)
class BatchJob:
    request: Request
    groups: Sequence[Group]
    cells: int
    source: Any  # all that decides the questions

    @cached_property
    def identity(self) -> str:
        """The same for two jobs with the same answers."""
        request, model = self.request, sha256(b"".join(self.request.model.values())).hexdigest()
        settings = [
            request.samples,
            request.kept_samples,
            request.seed,
            request.observables,
            request.questions,
            request.noise_free,
            request.rollout and request.steps,
        ]
        return fingerprint([importlib.metadata.version("genicon"), model, self.source, len(self.groups), settings])

    def run(self, workers: int | None, label: str, indices: Sequence[int] | None = None) -> Generator[Answers]:
        """Of all groups, or of those at `indices`."""
        indices = range(len(self.groups)) if indices is None else indices
        groups, build = (self.groups[index] for index in indices), partial(answerer, self.request)
        results = spread(build, groups, len(indices), workers, use_gpus=self.request.use_gpus, slow_to_load=True)
        with Progress(label, len(indices)) as progress, closing(results):
            for done, answers in enumerate(results, start=1):
                yield answers
                progress.show(done)


def table_job(predictor: Predictor, blocks: Iterable[Sequence[Posed]], source: Any, options: Options) -> BatchJob:
    """Only one block of questions is in memory at a time."""
    groups, asked, most, questions, cells = Shelf[Group](), dict[str, Any](), 0, 0, 0
    tasks = dict[str, Any]()
    for posed in blocks:
        asked |= dict.fromkeys(name for one in posed for name in one.question.at)
        tasks |= dict.fromkeys(one.question.task for one in posed)
        most = max(most, *(most_columns(predictor.spec, one.question.at) for one in posed))
        questions, cells = questions + len(posed), cells + sum(map(cells_in, posed))
        groups.extend(in_groups(predictor.spec, posed, predictor.sample_count(options.samples) * options.steps))
    return BatchJob(
        _request(predictor, options, list(tasks), list(asked), most, questions, None),
        groups,
        cells * options.steps,
        source,
    )


def held_out_job(predictor: Predictor, held_out: HeldOut, operators: int, options: Options) -> BatchJob:
    lengths = held_out.lengths
    options = replace(options, noise_free=False)  # known answers are measurements
    size = group_size(predictor.sample_count(options.samples) * options.steps, sum(lengths.values()))
    selections = list(held_out.selections(operators, size))
    if not (questions := sum(map(len, selections))):
        raise InputError(
            f"{held_out.stores[0].location} holds no {held_out.split} operator. Simulate {FEWEST_OPERATORS} or more."
        )
    most = most_columns(predictor.spec, {name: held_out.grids[name] for name in lengths})
    request = _request(predictor, options, [held_out.task], list(lengths), most, questions, held_out)
    stores = [[store.identity, store.layout.shard_size, store.experiment.settings()] for store in held_out.stores]
    return BatchJob(request, selections, questions * options.steps * sum(lengths.values()), [stores, held_out.task])


def _request(
    predictor: Predictor,
    options: Options,
    tasks: Sequence[str],
    predicted: Sequence[str],
    most_points: int,
    questions: int,
    held_out: HeldOut | None,
) -> Request:
    samples = predictor.sample_count(options.samples)
    if options.rollout:
        for task in tasks:
            options.rollout.feeds_of(task)
    fitting = max(1, MAX_SAMPLE_BYTES // (4 * questions * options.steps * most_points * len(predicted)))
    return Request(
        model=pack_model(predictor.model, {}),
        samples=samples,
        kept_samples=min(samples, options.keep_samples or fitting),
        seed=options.seed,
        noise_free=options.noise_free,
        observables=choose_observables(options.exceed, options.observables, predictor.spec, tasks),
        predicted=predicted,
        most_points=most_points,
        questions=questions,
        held_out=held_out,
        rollout=options.rollout,
        use_gpus=options.allow_gpus and may_have_gpus(),
    )
