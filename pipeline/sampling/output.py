"""A batch job's files. They are streamed into a draft folder, and appear only once they are whole."""

import tempfile
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import zarr

from pipeline.runtime.console import say, size_in_words
from pipeline.runtime.home import UNFINISHED, require_space
from pipeline.runtime.storage import is_remote, sizes_under
from pipeline.sampling.drafts import require_replaceable
from pipeline.sampling.findings import Findings
from pipeline.sampling.jobs import BatchJob
from pipeline.sampling.worker import Answers, Request
from pipeline.store.writing import consolidate
from pipeline.tables.summary import inert

METRICS, REPORT = "metrics.json", "report.html"
FILES = (METRICS, "summary.parquet", "summary.csv", "observables.csv", "samples.zarr", REPORT)
# What a spreadsheet can open.
MAX_CSV_ROWS = 1_048_575
SUMMARY_BYTES_PER_ROW = {"parquet": 80, "csv": 200}
CHUNK_VALUES = 2**19


def check_destination(location: str, job: BatchJob) -> None:
    """Refuse before any work, rather than replace a file of the user's or fill the disk."""
    require_replaceable(location, FILES)
    request, with_csv = job.request, job.cells <= MAX_CSV_ROWS
    samples = (
        4 * request.questions * request.kept_samples * request.steps * request.most_points * len(request.predicted)
    )
    summary = job.cells * (SUMMARY_BYTES_PER_ROW["parquet"] + with_csv * SUMMARY_BYTES_PER_ROW["csv"])
    if is_remote(location):
        require_space(tempfile.gettempdir(), samples + summary, "Lower --keep-samples")
    else:
        # Until the job ends, its answers are there twice: as saved parts, and in the draft.
        saved = sum(sizes_under(f"{location}/{UNFINISHED}").values())
        require_space(location, 2 * (samples + summary) - saved, "Lower --keep-samples")
    if not with_csv:
        say(f"The summary has {job.cells:,} rows, more than a spreadsheet holds, so summary.csv is left out.")
    if request.kept_samples < request.samples:
        say(
            f"samples.zarr keeps {request.kept_samples} of the {request.samples} samples ({size_in_words(samples)}); "
            "--keep-samples changes that. Summaries use them all."
        )


def write_answers(folder: Path, job: BatchJob, results: Iterable[Answers]) -> Findings:
    findings, samples = Findings(), zarr.open_group(folder / "samples.zarr", mode="w")
    with ExitStack() as open_files:
        writers: dict[str, Any] = {}

        def append(name: str, table: pa.Table) -> None:
            is_csv = name.endswith(".csv")
            if name not in writers:
                kind = pyarrow.csv.CSVWriter if is_csv else pyarrow.parquet.ParquetWriter
                writers[name] = open_files.enter_context(kind(folder / name, table.schema))
            writers[name].write_table(inert(table) if is_csv else table)

        for answers in results:
            append("summary.parquet", answers.summary)
            if job.cells <= MAX_CSV_ROWS:
                append("summary.csv", answers.summary)
            append("observables.csv", answers.observables)
            if not findings.questions:
                arrays = _create_arrays(samples, job.request, answers.arrays)
            for name, values in answers.arrays.items():
                arrays[name][findings.questions : findings.questions + len(values)] = values
            findings.merge(answers.findings)
    consolidate(str(folder / "samples.zarr"))
    return findings


def _create_arrays(group: zarr.Group, request: Request, first: dict[str, np.ndarray]) -> dict[str, zarr.Array]:
    dimensions = {
        1: ("question",),
        2: ("question", "point"),
        3: ("question", "sample", "point"),
        4: ("question", "sample", "step", "point"),
    }
    if request.rollout:
        group.create_array("step", data=1 + np.arange(request.steps), dimension_names=("step",))
    coordinates = " ".join(name for name in first if name not in request.predicted)
    return {
        name: group.create_array(
            name,
            shape=(request.questions, *values.shape[1:]),
            chunks=(max(1, min(request.questions, 1024, CHUNK_VALUES // values[0:1].size)), *values.shape[1:]),
            dtype=str if values.ndim == 1 else values.dtype,
            fill_value="" if values.ndim == 1 else np.nan,
            compressors=None if values.ndim > 2 else "auto",
            dimension_names=dimensions[values.ndim],
            attributes={"coordinates": coordinates} if values.ndim > 2 else {},
        )
        for name, values in first.items()
    }
