"""What a prompt table holds, and what in it is not used."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from genicon_models.spec import ModelSpec
from pipeline.runtime.console import counted
from pipeline.tables.cells import Sheet
from pipeline.tables.prompts import Posed, ignored_columns


@dataclass
class Census:
    counts: Counter[str] = field(default_factory=Counter)
    tasks: Counter[str] = field(default_factory=Counter)
    about_columns: list[str] = field(default_factory=list)
    most_demos: int = 0
    trained_demos: int = 0
    without_demos: list[str] = field(default_factory=list)
    without_question: list[str] = field(default_factory=list)

    def note_columns(self, sheet: Sheet, spec: ModelSpec) -> None:
        self.trained_demos = spec.architecture.max_demos
        if ignored := ignored_columns(sheet, spec):
            self.about_columns = [f"Columns not used: {', '.join(ignored):.200}."]
            if not sheet.has("prompt"):
                self.about_columns += [
                    "There is no prompt column, so all pairs are taken to come from one and the same system."
                ]

    def count(self, sheet: Sheet, posed: Sequence[Posed]) -> None:
        demos = {one.prompt: len(one.demos) for one in posed}
        self.counts.update(prompt=len(demos), demo=sum(demos.values()), question=len(posed))
        self.most_demos = max(self.most_demos, *demos.values())
        self.tasks.update(one.question.task for one in posed)
        self.without_demos += [prompt for prompt, count in demos.items() if not count]
        self.without_question += [
            prompt for prompt in sheet.labels("prompt").unique() if prompt and prompt not in demos
        ]

    def remarks(self) -> list[str]:
        wanting = [
            (self.without_demos, "demos", "the answers show the prior alone"),
            (self.without_question, "a question", "those rows are not used"),
        ]
        beyond = (
            f"A prompt has {self.most_demos} demos, and the model trained with up to {self.trained_demos}. It uses "
            f"them all, but its bands stay about as wide as for {self.trained_demos}."
        )
        return (
            self.about_columns
            + [beyond] * (self.most_demos > self.trained_demos)
            + [
                f"{counted(len(prompts), 'prompt')} without {what}, such as '{prompts[0]}': {effect}."
                for prompts, what, effect in wanting
                if prompts
            ]
        )

    def __str__(self) -> str:
        return ", ".join(counted(count, noun) for noun, count in self.counts.items())
