"""First equations for the least-squares network: those of a linear model, with a random effect for each operator.

A random start takes a hundred steps or more to come as far. A long training gains nothing by it.
"""

import torch
from jaxtyping import Float, Float64
from torch import Tensor
from torch.nn.functional import pad

from genicon_models.learning.episodes import Pairs, whole_readings
from genicon_models.networks.equations import FIRST_LOG_WEIGHT, Equations
from genicon_models.networks.least_squares import LeastSquaresModel

# No equation starts out surer than those of a random start do.
LEAST_VARIANCE = torch.e ** (-2 * FIRST_LOG_WEIGHT)


@torch.no_grad()
def start_linear(model: LeastSquaresModel, pairs: Pairs) -> None:
    """From whole prompts of different operators, each of whose last pair is its question."""
    encodings = {
        name: codec.encode(whole_readings(torch.from_numpy(codec.variable.scaled(pairs[name]))))
        for name, codec in model.codecs.items()
    }
    values = torch.cat([each.features[:, :, 0] for each in encodings.values()], dim=-1).double()
    said, weights = _operator_equations(values, model.unknowns)
    operator = said[:, :-1].sum(dim=1) * weights**2 / (1 + (values.shape[1] - 1) * weights**2)
    knowing = torch.cat([values, operator[:, None].expand_as(said)], dim=-1)
    for equations in model.rounds:
        assert isinstance(equations, Equations)
        hidden = _hidden_of(equations, knowing.flatten(0, 1)[:, : equations.embed.in_features - 1])
        _write(equations, 0, hidden, torch.eye(model.unknowns).double(), said.flatten(0, 1), weights)
    for system, name in enumerate(model.spec.predicted):
        task = [name in each.qoi for each in model.spec.tasks.values()].index(True)
        hidden = _hidden_of(
            model.from_question, torch.cat([values[:, -1] * model.is_condition[task], operator], dim=-1)
        )
        _write(model.from_question, system, hidden, *_answer_equations(hidden, encodings[name].coefficients[:, -1]))


def _operator_equations(
    pairs: Float64[Tensor, "operator pair value"], unknowns: int
) -> tuple[Float64[Tensor, "operator pair unknown"], Float64[Tensor, " unknown"]]:
    """What each pair says of standard normal numbers that stand for its operator, and with what weight."""
    means, identity = pairs.mean(dim=1, keepdim=True), torch.eye(pairs.shape[-1], dtype=pairs.dtype)
    within = _covariance(pairs - means) * pairs.shape[1] / (pairs.shape[1] - 1)
    between = _covariance(means - means.mean(dim=0)) - within / pairs.shape[1]
    whitening = torch.linalg.cholesky(within + LEAST_VARIANCE * identity).inverse()
    variances, directions = torch.linalg.eigh(whitening @ between @ whitening.T)
    weights = pad(variances.flip(0), (0, unknowns))[:unknowns].clamp_min(1).sqrt()
    directions = pad(whitening.T @ directions.flip(1), (0, unknowns))[:, :unknowns]
    return (pairs - means.mean(dim=0)) @ directions / weights, weights


def _answer_equations(
    known: Float64[Tensor, "question input"], answers: Float64[Tensor, "question rank"]
) -> tuple[Float64[Tensor, "rank rank"], Float64[Tensor, "question rank"], Float64[Tensor, " rank"]]:
    """Left sides, right sides and weights that turn a standard normal prior into the regression's Gaussian."""
    fitted = known @ _regress(known, answers)
    variances, directions = torch.linalg.eigh(_covariance(answers - fitted))
    variances = variances.clamp(LEAST_VARIANCE, 0.5)
    return directions.T, fitted @ directions / (1 - variances), (1 / variances - 1).sqrt()


def _write(
    equations: Equations,
    system: int,
    hidden: Float64[Tensor, "pair width"],
    left: Float64[Tensor, "row unknown"],
    right: Float64[Tensor, "pair row"],
    weights: Float64[Tensor, " row"],
) -> None:
    """As the first rows of one system. The others keep their random terms, and count for little."""
    start, logs, rows = equations.start[system], equations.weights[system].get_parameter("bias"), len(left)
    terms = equations.terms[system].get_parameter("weight").view(*start.shape, -1)
    start[:rows, :-1], terms[:rows, :-1], terms[:rows, -1] = left, 0, _regress(hidden, right).T
    logs[:rows], logs[rows:] = weights.log(), 0


def _hidden_of(equations: Equations, values: Float[Tensor, "pair value"]) -> Float64[Tensor, "pair width"]:
    """Without its products, which are turned down until training needs them."""
    equations.product.weight.mul_(0.01)
    return equations.embed(pad(values.float(), (0, 1), value=1.0)).double()


def _covariance(centred: Float64[Tensor, "*samples value"]) -> Float64[Tensor, "value value"]:
    rows = centred.flatten(0, -2)
    return rows.T @ rows / len(rows)


def _regress(inputs: Float64[Tensor, "row input"], outputs: Float64[Tensor, "row output"]) -> Float64[Tensor, "_ _"]:
    ridge = LEAST_VARIANCE * torch.eye(inputs.shape[1], dtype=inputs.dtype)
    return torch.linalg.solve(_covariance(inputs) + ridge, inputs.T @ outputs / len(inputs))
