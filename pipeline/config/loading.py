"""From a YAML file, or a shipped config's name, and `--set` overrides to a validated experiment."""

import copy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML, YAMLError

from genicon_models.errors import InputError, blaming, suggest
from genicon_models.shipped import DESCRIPTION, PREFIX, shipped_model
from pipeline.config.experiment import Experiment, Reporting
from pipeline.config.mixtures import members_of
from pipeline.config.sections import Section
from pipeline.config.user_files import with_user_files

MAX_BYTES = 1_000_000
_PACKAGE = Path(__file__).resolve().parent.parent
_OTHER_BUDGET = {"train.minutes": "steps", "train.steps": "minutes"}


def shipped_configs() -> dict[str, Path]:
    """Configs by name: inside the package when installed from a wheel, beside it in a checkout."""
    folder = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def load_experiment(conf: str, overrides: Mapping[str, Any] | None = None) -> Experiment:
    """From a file or a shipped name. A model's folder, or pretrained:NAME, stands for the config that it learnt."""
    folder = shipped_model(conf.removeprefix(PREFIX)) if conf.startswith(PREFIX) else Path(conf)
    if (folder / DESCRIPTION).is_file():
        card = _parse_yaml((folder / DESCRIPTION).read_bytes(), conf).get("card", {})
        return build_experiment(card.get("config", {}), overrides or {}, conf)
    return _read(_locate(conf), conf, overrides or {}, may_mix=True)


def _read(path: Path, conf: str, overrides: Mapping[str, Any], may_mix: bool) -> Experiment:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{conf} is larger than {MAX_BYTES:,} bytes, so it is not a config.")
    settings = _parse_yaml(path.read_bytes(), conf)
    if not isinstance(settings, dict):
        raise InputError(f"{conf} holds no `key: value` lines. Start from a copy of conf/poisson_noisy.yaml.")
    settings = _overridden({"name": path.stem, **settings}, overrides)
    if isinstance(equation := settings.get("equation"), dict) and equation.get("kind") == "python":
        with blaming(conf):
            settings["equation"] = with_user_files(equation, path.parent)
    if isinstance(equation, dict) and isinstance(members := equation.get("members"), dict):
        if not may_mix:
            raise InputError(f"{conf} is a mixture, and so cannot be a member of one.")
        for member in members.values():
            if isinstance(member, dict) and isinstance(name := member.get("config"), str):
                member["config"] = _member_settings(name, path.parent)
    experiment = _validated(Experiment, settings, conf)
    with blaming(conf):
        members_of(experiment)
    return experiment


def _member_settings(name: str, beside: Path) -> dict[str, Any]:
    family = _read(beside / name if (beside / name).is_file() else _locate(name), name, {}, may_mix=False)
    return family.model_dump(mode="json", exclude_defaults=True, exclude={"description", "simulate", "train", "report"})


def build_experiment(settings: Mapping[str, Any], overrides: Mapping[str, Any], source: str) -> Experiment:
    return _validated(Experiment, _overridden(settings, overrides), source)


class _ReportOnly(Section):
    report: Reporting = Reporting()


def report_settings(config: Mapping[str, Any], overrides: Mapping[str, Any]) -> Reporting:
    """The one section that can still be changed once a model is trained."""
    return _validated(_ReportOnly, _overridden({"report": config.get("report", {})}, overrides), "options").report


def _overridden(settings: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    merged = copy.deepcopy(dict(settings))
    for key, value in overrides.items():
        _override(merged, key, value)
    return merged


def _validated[Kind: Section](kind: type[Kind], settings: Mapping[str, Any], source: str) -> Kind:
    try:
        return kind.model_validate(settings)
    except ValidationError as error:
        raise InputError("\n".join(f"{source}: {_explain(fault)}" for fault in error.errors()[:5])) from None


def parse_override(assignment: str) -> tuple[str, Any]:
    key, equals, text = assignment.partition("=")
    if not equals:
        raise InputError(f"--set {assignment}: write it as KEY=VALUE, such as train.minutes=5.")
    return key.strip(), _parse_yaml(text, f"--set {assignment}")


def _locate(conf: str) -> Path:
    path, shipped = Path(conf).expanduser(), shipped_configs()
    if path.is_file():
        return path
    if conf in shipped:
        return shipped[conf]
    raise InputError(f"{conf} is neither a file nor a shipped config. {suggest(path.stem, shipped)}")


def _parse_yaml(text: bytes | str, source: str) -> Any:
    try:
        return YAML(typ="safe", pure=True).load(text)
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        place = f", line {mark.line + 1}" if mark else ""
        cause = getattr(error, "problem", None) or "it is not UTF-8 or UTF-16 text"
        raise InputError(
            f"{source}{place}: not valid YAML: {cause}. Save as UTF-8, indent with spaces, give each key once, "
            "and put quotes around an expression that is inside { } or starts with a minus and a space."
        ) from None


def _override(settings: dict[str, Any], key: str, value: Any) -> None:
    *parents, last = key.split(".")
    for name in ("constants", "operator", "pair"):
        if not parents and isinstance(settings.get(name), dict) and last in settings[name]:
            raise InputError(f"--set {key}: write it as {name}.{key}.")
    section = settings
    for parent in parents:
        section = section.setdefault(parent, {})
        if not isinstance(section, dict):
            raise InputError(f"--set {key}: '{parent}' has no keys of its own. Set it whole.")
    # Any name is valid in these sections, so a slip there would otherwise change nothing, silently.
    if parents in (["constants"], ["operator"], ["pair"], ["observe"], ["grid"]) and last not in section:
        raise InputError(f"--set {key}: the config has no such entry. {suggest(last, section)}")
    section[last] = value
    if key in _OTHER_BUDGET:
        section.pop(_OTHER_BUDGET[key], None)


def _explain(fault: Mapping[str, Any]) -> str:
    parts = [str(part) for part in fault["loc"] if part != "[key]"]
    if parts[:1] == ["equation"]:
        del parts[1:2]  # pydantic inserts the equation's kind
    if fault["type"] == "value_error":
        message = str(fault["ctx"]["error"])
    elif fault["type"] == "missing":
        message = "this key is required. Add it."
    elif fault["type"] == "union_tag_invalid":
        kinds = fault["ctx"]["expected_tags"].replace("'", "").split(", ")
        message = f"unknown kind '{fault['ctx']['tag']}'. {suggest(str(fault['ctx']['tag']), kinds)}"
    elif fault["type"] == "union_tag_not_found":
        message = "say which `kind` of equation this is."
    else:
        message = f"{fault['msg'].replace('Input should', 'must')}, but is {fault['input']!r:.80}."
    return f"{'.'.join(parts)}: {message}" if parts else message
