from dataclasses import replace

import numpy as np
import pytest

from genicon_models import load
from genicon_models.prompts import Prompt, Reading
from pipeline.reproduction.trials import Setting


def written_down(posed, decimals):
    demos = [
        {name: Reading(seen.points, seen.values.round(decimals)) for name, seen in demo.items()} for demo in posed.demos
    ]
    return replace(posed, demos=demos)


@pytest.mark.parametrize("task", ["forward", "inverse"])
@pytest.mark.parametrize(("demos", "decimals"), [(1, 3), (1, 4), (5, 2), (5, 4)])
def test_the_bands_hold_for_rounded_demos(task, demos, decimals):
    setting = Setting({"model": load(f"pretrained:ode_{task}")}, 200, 3)
    posed = [written_down(one, decimals) for one in setting.trial("model", task).with_demos(demos)]
    held = []
    for one, answer in zip(posed, setting.answers("model", posed, 64), strict=True):
        (truth,), (low, high) = one.truth.values(), answer.quantile([0.05, 0.95])
        held.append((low <= truth) & (truth <= high))
    assert np.mean(held) == pytest.approx(0.9, abs=0.09)


def test_neither_the_order_of_rounded_demos_nor_other_prompts_matter():
    model = load("pretrained:ode_forward")
    first, second = Setting({"model": model}, 2, 3).trial("model").with_demos(2)
    rounded, exact = Prompt(written_down(first, 3).demos, [first.question]), Prompt(second.demos, [second.question])
    together = model.answer([exact, replace(rounded, demos=rounded.demos[::-1])], 64, 0)
    for prompt, (answer,) in zip((exact, rounded), together, strict=True):
        np.testing.assert_allclose(model.answer([prompt], 64, 0)[0][0].samples, answer.samples, atol=2e-5)
