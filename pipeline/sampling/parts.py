"""Answers saved group by group, so that an interrupted batch job does only the rest. Nothing in them is pickled."""

import io
import json
import time
import zipfile
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import Any

import numpy as np
import pyarrow as pa

from pipeline.runtime.console import counted, say
from pipeline.runtime.home import UNFINISHED
from pipeline.runtime.storage import names_in, read_bytes, write_bytes
from pipeline.sampling.findings import SUMS, Findings
from pipeline.sampling.jobs import BatchJob
from pipeline.sampling.worker import Answers, answerer

# A job that is done sooner than this saves nothing.
WORTH_SAVING_SECONDS = 3


def resumed(job: BatchJob, location: str, workers: int | None) -> Iterator[Answers]:
    """The answers of every group, in order: saved ones where this very job left any at `location`."""
    folder, indices = f"{location}/{UNFINISHED}/{job.identity}", range(len(job.groups))
    saved = {int(name) for name in names_in(folder) if name.isdecimal()}
    if saved:
        say(f"Continuing: {len(saved):,} of {counted(len(indices), 'group')} of questions are already answered.")
    fresh = job.run(workers, "Sampling", [index for index in indices if index not in saved])
    began, so_far = time.monotonic(), Findings()
    with closing(fresh):
        for index in indices:
            if index in saved:
                answers = _unpack(read_bytes(f"{folder}/{index}") or b"") or answerer(job.request)(job.groups[index])
            else:
                answers = next(fresh)
            # The few groups that the report quotes are not saved, which spares saving their predictions.
            quoted = so_far.would_quote(answers.findings)
            so_far.merge(answers.findings)
            if not (quoted or index in saved) and time.monotonic() - began > WORTH_SAVING_SECONDS:
                write_bytes(f"{folder}/{index}", _pack(answers), durable=False)
            yield answers


def _pack(answers: Answers) -> bytes:
    found = answers.findings
    texts = {name for name, values in answers.arrays.items() if isinstance(values.dtype, np.dtypes.StringDType)}
    description = {
        "questions": found.questions,
        "doubts": found.doubts,
        "sums": {kind: [(key, vars(sums)) for key, sums in getattr(found, kind).items()] for kind in SUMS},
        "arrays": {name: values.tolist() if name in texts else None for name, values in answers.arrays.items()},
    }
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("description", json.dumps(description, default=lambda array: array.tolist()))
        for name, table in {"summary": answers.summary, "observables": answers.observables}.items():
            with archive.open(name, "w") as file, pa.ipc.new_stream(file, table.schema) as writer:
                writer.write_table(table)
        for name, values in answers.arrays.items():
            if name not in texts:
                with archive.open(f"arrays/{name}", "w", force_zip64=True) as file:
                    np.save(file, values, allow_pickle=False)
    return content.getvalue()


def _unpack(content: bytes) -> Answers | None:
    """None where it is damaged."""
    with suppress(zipfile.BadZipFile, KeyError, ValueError), zipfile.ZipFile(io.BytesIO(content)) as archive:
        description = json.loads(archive.read("description"))
        summary, observables = (
            pa.ipc.open_stream(archive.read(name)).read_all() for name in ("summary", "observables")
        )
        arrays = {
            name: np.array(text, np.dtypes.StringDType())
            if text
            else np.load(io.BytesIO(archive.read(f"arrays/{name}")))
            for name, text in description["arrays"].items()
        }
        sums: dict[str, Any] = {
            kind: {key if isinstance(key, str) else tuple(key): _revive(SUMS[kind], fields) for key, fields in items}
            for kind, items in description["sums"].items()
        }
        return Answers(
            summary, observables, arrays, Findings(description["questions"], Counter(description["doubts"]), **sums)
        )
    return None


def _revive(kind: type, fields: dict[str, Any]) -> Any:
    return kind(**{name: np.array(value) if isinstance(value, list) else value for name, value in fields.items()})
