"""The likeliest function among samples. Where they have two peaks, their mean lies on neither."""

import numpy as np
from jaxtyping import Float64

# A peak is where this share of the samples lies closest together.
PEAK_SHARE = 0.25
# Peaks are compared by the samples within this share of the whole spread, so a sharp one must be heavy too.
PEAK_REACH = 0.3
CANDIDATES = 24
SHIFTS = 2
# The mean is far less noisy than any one sample, so it is kept unless its neighbours are this much further off.
FAVOUR_TO_MEAN = 1.25


def mode_weights(samples: Float64[np.ndarray, "sample cell"]) -> Float64[np.ndarray, " sample"]:
    """Weights that average the samples at their highest peak."""
    centred, count = samples - samples.mean(axis=0), len(samples)
    lengths, near = np.einsum("sc,sc->s", centred, centred), int(PEAK_SHARE * count)
    between = lengths[:CANDIDATES, None] + lengths - 2 * centred[:CANDIDATES] @ centred.T
    radii = np.partition(between, near)[:, near]
    if not np.partition(lengths, near)[near] > FAVOUR_TO_MEAN**2 * radii.min():
        return np.full(count, 1 / count)
    reach = max(radii.min(), PEAK_REACH**2 * lengths.mean())
    heaviest = (between <= reach).sum(axis=1).argmax()
    distances = between[np.where(between[heaviest, :CANDIDATES] <= reach, radii, np.inf).argmin()]
    for _ in range(SHIFTS):
        weights = np.bincount(distances.argpartition(near)[: near + 1], minlength=count) / (near + 1)
        distances = lengths - 2 * centred @ (weights @ centred)
    return weights
