"""The report: one page that needs no other file and no network."""

import base64
from collections.abc import Mapping
from typing import Any

import jinja2

from genicon_models.predictor import Predictor
from pipeline.config.experiment import flatten
from pipeline.report.examples import examples_figure
from pipeline.report.figures import calibration_figure, demos_figure, steps_figure
from pipeline.report.rollouts import drawable, space_time_figure
from pipeline.report.style import with_units
from pipeline.report.verdict import Verdict
from pipeline.sampling.findings import Findings


def _number(value: float | str | None, form: str = ".3g") -> str:
    if value is None or isinstance(value, str):
        return value or "–"
    return format(value, form)


def template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("pipeline.report", "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters |= {
        "number": _number,
        "image": lambda svg: f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}",
    }
    return environment.get_template(name)


def render_report(predictor: Predictor, findings: Findings, verdict: Verdict, about: Mapping[str, Any]) -> str:
    """`about` is what metrics.json holds: the job, its sources and its scores."""
    card, spec = predictor.card, predictor.spec
    units = predictor.units
    examples = [(example, False) for example in findings.examples]
    if findings.worst and findings.questions > len(examples):
        examples[-1] = (findings.worst, True)
    return template("page.html").render(
        about=about,
        card=card,
        spec=spec,
        verdict=verdict,
        label=lambda name: with_units(name, units),
        examples=[
            (example.posed, example.prediction, worst, examples_figure([example], spec, units))
            for example, worst in examples
        ],
        by_demos={
            name: (rows, demos_figure(rows, with_units(name, units))) for name, rows in about["by_demos"].items()
        },
        by_step={name: (rows, steps_figure(rows, with_units(name, units))) for name, rows in about["by_step"].items()},
        trajectories=[
            (example.posed, space_time_figure(example, spec, units))
            for example, _ in examples
            if drawable(example, spec)
        ],
        calibration={
            name: calibration_figure(figures) for name, figures in about["scores"].items() if figures["coverage"]
        },
        observables=[row for row in findings.observables if row["chance"] or not findings.scores],
        domain=[axis for name in spec.predicted for axis in spec.variables[name].axes][:2],
        redraws=[data["redraws"] for data in card.get("data", []) if "redraws" in data],
        parameters=predictor.model.size,
        config=[(key, value) for key, value in flatten(card.get("config", {})) if key not in ("name", "description")],
    )
