"""The package as users install it, in an environment that has nothing else, away from the checkout."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from genicon_models.shipped import shipped_models
from pipeline.config.loading import shipped_configs
from tests.helpers import ROOT
from tests.watching import User

SAMPLE = """
import json, sys
import genicon_models
from genicon_models.shipped import shipped_models

for name in shipped_models():
    model = genicon_models.load(f"pretrained:{name}")
    task = next(iter(model.spec.tasks))
    prediction = model.sample([], dict.fromkeys(model.spec.tasks[task].condition, 1.0), samples=4, task=task)
    assert prediction.mean.sum() ** 2 >= 0 and isinstance(prediction.reason, str)
heavy = {"ray", "mlflow", "pipeline", "zarr", "pandas"} & set(sys.modules)
print(json.dumps([genicon_models.__file__, list(shipped_models()), sorted(heavy)]))
"""


def call(*words, **options):
    subprocess.run(list(map(str, words)), check=True, **options)


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    call(sys.executable, "-m", "venv", folder := tmp_path_factory.mktemp("environment"))
    yield folder
    shutil.rmtree(folder)


def wheel(folder):
    call(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", folder, ROOT)
    return next(folder.glob("*.whl"))


def git_url(folder):
    """Of a new repository, so that it holds what is not committed yet too."""
    git = ["git", "--git-dir", folder / ".git", "--work-tree", ROOT, "-c", "user.name=test", "-c", "user.email="]
    call("git", "init", "--quiet", folder)
    call(*git, "add", "--all", cwd=ROOT)
    call(*git, "commit", "--quiet", "--no-gpg-sign", "--no-verify", "--message", "all")
    return f"git+{folder.as_uri()}"


@pytest.mark.parametrize(("source", "options"), [(wheel, "--workers 2"), (git_url, "")])
def test_it_runs_a_config_and_the_shipped_models_by_name(environment, tmp_path, source, options):
    (built := tmp_path / "built").mkdir()
    pip = [environment / "bin" / "python", "-m", "pip", "--quiet"]
    call(*pip, "uninstall", "--yes", "genicon")
    call(*pip, "install", "--constraint", ROOT / "constraints.txt", source(built))
    user = User(tmp_path)
    user.environment["PATH"] = f"{environment}/bin:/usr/bin:/bin"

    listed = user.run("genicon list").out.splitlines()
    assert [line.split()[0] for line in listed if line[0] != " "] == list(shipped_configs())
    ran = user.run(f"genicon run poisson_noisy --operators 1500 --steps 40 {options}")
    assert "uncertainty report" in Path(ran.out.strip()).read_text()
    assert ("Starting Ray" in ran.err) == bool(options)

    shutil.copy(ROOT / "docs" / "bar.csv", user.work)
    answered = user.run("genicon batch-sample --model pretrained:poisson_noisy --prompts bar.csv")
    assert Path(answered.out.strip()).with_name("summary.csv").exists()
    (user.work / "sample.py").write_text(SAMPLE)
    place, models, heavy = json.loads(user.run("python sample.py").out)
    assert (Path(place).is_relative_to(environment), models, heavy) == (True, list(shipped_models()), [])
    assert user.attempts_to_leave_loopback == []
