"""What a prompt table holds, and what in it is not used."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from genicon_models.spec import ModelSpec
from pipeline.runtime.console import counted
from pipeline.tables.cells import Sheet
from pipeline.tables.prompts import Posed, ignored_columns

# A function that is given at fewer points, or over less of its domain, is mostly unknown to the model.
FEWEST_POINTS, LEAST_REACH = 3, 0.8


@dataclass
class Census:
    spec: ModelSpec
    counts: Counter[str] = field(default_factory=Counter)
    tasks: Counter[str] = field(default_factory=Counter)
    # The first remark on each subject.
    noted: dict[str, str] = field(default_factory=dict)
    without_demos: list[str] = field(default_factory=list)
    without_question: list[str] = field(default_factory=list)

    def note_columns(self, sheet: Sheet) -> None:
        remarks = list(sheet.remarks)
        if ignored := ignored_columns(sheet, self.spec):
            remarks += [f"Columns not used: {', '.join(ignored):.200}."]
            if not sheet.has("prompt"):
                remarks += ["There is no prompt column, so all pairs are taken to come from one and the same system."]
        self.noted |= {remark: remark for remark in remarks}

    def count(self, sheet: Sheet, posed: Sequence[Posed]) -> None:
        demos = {one.prompt: len(one.demos) for one in posed}
        self.counts.update(prompt=len(demos), demo=sum(demos.values()), question=len(posed))
        self.tasks.update(one.question.task for one in posed)
        self.without_demos += [prompt for prompt, count in demos.items() if not count]
        self.without_question += [
            prompt for prompt in sheet.labels("prompt").unique() if prompt and prompt not in demos
        ]
        if (most := max(demos.values())) > (trained := self.spec.architecture.max_demos):
            self.noted["many demos"] = (
                f"A prompt has {most} demos, and the model trained with up to {trained}. It uses them all, but its "
                f"bands stay about as wide as for {trained}."
            )
        for one in posed:
            self._note_gaps(one)

    def _note_gaps(self, one: Posed) -> None:
        task = self.spec.tasks[one.question.task]
        for name in task.condition:
            if len(axes := self.spec.variables[name].axes) == 1 and name not in self.noted:
                places, (low, high) = one.question.given[name].points[:, 0], axes[0].domain
                if len(places) < FEWEST_POINTS or places[-1] - places[0] < LEAST_REACH * (high - low):
                    self.noted[name] = (
                        f"Pair '{one.pair}' gives {name} at {counted(len(places), 'point')}, for {axes[0].name} from "
                        f"{places[0]:g} to {places[-1]:g}. Elsewhere from {low:g} to {high:g} it is taken as unknown, "
                        "not as held, and observables cover all of that."
                    )
        for name in task.qoi:
            if self.spec.variables[name].axes and any(len(demo[name].points) == 1 for demo in one.demos):
                self.noted["lone reading"] = (
                    f"A demo has just one reading of {name}. If it is to be predicted, give it the role `question`."
                )

    def remarks(self) -> list[str]:
        wanting = [
            (self.without_demos, "demos", "the answers show the prior alone"),
            (self.without_question, "a question", "those rows are not used"),
        ]
        return [*self.noted.values()] + [
            f"{counted(len(prompts), 'prompt')} without {what}, such as '{prompts[0]}': {effect}."
            for prompts, what, effect in wanting
            if prompts
        ]

    def __str__(self) -> str:
        return ", ".join(counted(count, noun) for noun, count in self.counts.items())
