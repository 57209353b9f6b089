"""The shipped pharmacokinetics model on measured theophylline curves, beside two baselines.

    python -m benchmarks.theophylline FILE

FILE is R's data set Theoph as CSV (Upton's study, in Boeckmann, Sheiner and Beal's NONMEM guide). Each subject is
predicted from its dose and the other subjects. Scores are means over the readings after t = 0, in mg/L.
"""

import sys
from dataclasses import dataclass

import numpy as np
import pandas as pd
import scoringrules
from scipy.optimize import least_squares

from genicon_models import load

SAMPLES = 2048
GIVEN = 4


@dataclass(frozen=True)
class Subject:
    dose: float
    t: np.ndarray
    conc: np.ndarray


def read_subjects(file: str) -> list[Subject]:
    subjects = pd.read_csv(file).groupby("Subject")
    return [Subject(rows["Dose"].iloc[0], rows["Time"].to_numpy(), rows["conc"].to_numpy()) for _, rows in subjects]


def genicon(others: list[Subject], subject: Subject, given: int = 0) -> np.ndarray:
    demos = [{"dose": one.dose, "conc": (one.t, one.conc)} for one in others]
    question = {"dose": subject.dose, "conc": (subject.t[:given], subject.conc[:given])}
    return load("pretrained:pharmacokinetics").sample(demos, question, at=subject.t, samples=SAMPLES).samples


def dose_scaled(others: list[Subject], subject: Subject) -> np.ndarray:
    return np.array([np.interp(subject.t, one.t, one.conc) * subject.dose / one.dose for one in others])


def one_compartment(logs: np.ndarray, subject: Subject) -> np.ndarray:
    absorption, elimination, volume = np.exp(logs)
    shape = np.exp(-elimination * subject.t) - np.exp(-absorption * subject.t)
    return subject.dose / volume * shape / (1 - elimination / absorption)


def fitted(others: list[Subject], subject: Subject) -> np.ndarray:
    """In two stages: each subject by least squares, then a log-normal population of those, with their residuals."""
    fits = [
        least_squares(lambda logs, one=one: one_compartment(logs, one) - one.conc, np.log([1.5, 0.1, 0.5]))
        for one in others
    ]
    logs, random = np.array([fit.x for fit in fits]), np.random.default_rng(0)
    noise = np.sqrt(sum(fit.fun @ fit.fun for fit in fits) / sum(len(fit.fun) - 3 for fit in fits))
    drawn = random.multivariate_normal(logs.mean(axis=0), np.cov(logs.T) * (1 + 1 / len(logs)), SAMPLES)
    curves = one_compartment(drawn.T[..., None], subject)
    return (curves + noise * random.normal(size=curves.shape)).clip(0)


def scores(file: str) -> pd.DataFrame:
    subjects, rows = read_subjects(file), []
    for subject in subjects:
        others = [one for one in subjects if one is not subject]
        blind = genicon(others, subject)
        for method, samples, first in [
            ("genicon", blind, 1),
            ("dose-scaled curves", dose_scaled(others, subject), 1),
            ("fitted one-compartment model", fitted(others, subject), 1),
            ("genicon, from the fifth reading on", blind, GIVEN),
            ("the same, given the first four", genicon(others, subject, GIVEN), GIVEN),
        ]:
            later, truth = samples[:, first:], subject.conc[first:]
            low, high = np.quantile(later, [0.05, 0.95], axis=0)
            with scoringrules.config_context(numba=False):
                crps = scoringrules.crps_ensemble(truth, later.T, estimator="qd").mean()
            rows.append((method, crps, np.mean((low <= truth) & (truth <= high)), samples.min()))
    table = pd.DataFrame(rows, columns=["method", "crps", "coverage_90", "least_sample"])
    return table.groupby("method", sort=False).agg({"crps": "mean", "coverage_90": "mean", "least_sample": "min"})


if __name__ == "__main__":
    print(scores(sys.argv[1]).round(3).to_string())
