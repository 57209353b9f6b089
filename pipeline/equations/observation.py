"""From exact values to what is measured."""

import numpy as np

from genicon_models.errors import InputError
from genicon_models.expressions.parsing import Call
from genicon_models.expressions.scope import Coordinates
from pipeline.config.problem import Observation
from pipeline.equations.instances import Instances
from pipeline.equations.priors import Field

MAX_RELATIVE_NOISE = 3


def measure(name: str, how: Observation, coordinates: Coordinates, instances: Instances) -> Field:
    """The variable with its noise, at every point."""
    sampler = instances.sampler(f"observe.{name}")
    value = instances.evaluate(how.value or name, sampler)
    for noise, text in how.noises.items():
        std, over = instances.evaluate(text, sampler), () if noise == "noise_per_curve" else coordinates
        if noise == "relative_noise" and np.any(std > MAX_RELATIVE_NOISE):
            raise InputError(f"relative_noise is a share, up to {MAX_RELATIVE_NOISE}. For 10%, write 0.1.")
        error = sampler.draw(Call("normal", (), over), np.zeros(()), std)
        value = value * np.exp(error - std**2 / 2) if noise == "relative_noise" else value + error
    return value


def thin(name: str, value: Field, how: Observation, coordinates: Coordinates, instances: Instances) -> Field:
    """NaN at the points that were not observed."""
    if not how.points:
        return value
    random = instances.sampler(f"observe.{name}.points").random
    shape = instances.shape(*([how.along] if how.along else coordinates))
    kept = random.integers(*how.points, size=(*instances.count, 1), endpoint=True)
    seen = random.permuted(np.arange(np.prod(shape[2:])) < kept, axis=-1)
    return np.where(seen.reshape(shape), value, np.nan)
