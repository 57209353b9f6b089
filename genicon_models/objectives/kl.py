"""The paper's Lipschitz-regularised KL objective: its equation 32, as a loss for each of the two networks."""

from dataclasses import replace

import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn

from genicon_models.learning.episodes import Episode
from genicon_models.learning.methods import TOKEN_PER_POINT, Player
from genicon_models.learning.plan import LIPSCHITZ, Plan
from genicon_models.model import Context, OperatorModel
from genicon_models.networks.critics import Critic, Judge, untrained_critic

PENALTY_WEIGHT = 0.1
# Beyond this the exponential goes on as its tangent, so that one wild score cannot overflow.
LARGEST_EXPONENT = 15
# The paper's Table 4.
GENERATOR = replace(TOKEN_PER_POINT, betas=(0.5, 0.9), longest_gradient=10.0)
CRITIC = replace(GENERATOR, betas=(0.0, 0.9), updates_per_step=5)


def divergence(real: Float[Tensor, "..."], generated: Float[Tensor, "..."]) -> Float[Tensor, ""]:
    """From the critic's scores: a lower bound on KL(real ‖ generated), which the best critic attains."""
    exponent = generated - 1
    ratios = exponent.clamp_max(LARGEST_EXPONENT).exp() * (1 + (exponent - LARGEST_EXPONENT).relu())
    return real.mean() - ratios.mean()


def gradient_penalty(
    judge: Judge,
    answers: Float[Tensor, "prompt question sample cell"],
    known: Bool[Tensor, "prompt question cell"],
    lipschitz: float,
) -> Float[Tensor, ""]:
    """One-sided. The distance between two answers is their root mean square difference, whatever the grid."""
    answers = answers.detach().requires_grad_()
    (slopes,) = torch.autograd.grad(judge(answers).sum(), answers, create_graph=True)
    return (slopes.square().sum(dim=-1) * known.sum(dim=-1, keepdim=True) / lipschitz**2 - 1).relu().mean()


class _Contest(nn.Module):
    """One network learns at a time, so the other is kept out of the module's parameters."""

    def __init__(self, model: OperatorModel, critic: Critic, learner: nn.Module, bfloat16: bool) -> None:
        super().__init__()
        self.learner, self.players, self.in_bfloat16 = learner, (model, critic), bfloat16

    def _answers(
        self, episode: Episode
    ) -> tuple[
        Context,
        Float[Tensor, "prompt question 1 cell"],
        Float[Tensor, "prompt question sample cell"],
        Bool[Tensor, "prompt question cell"],
    ]:
        """The true and the generated answers, as a critic takes them, and which of their cells were observed."""
        model, _ = self.players
        context, real, generated = model.read(episode.batch, self.in_bfloat16), [], []
        for name, functions in model.generate(context, episode.noise, self.in_bfloat16).items():
            codec = model.codecs[name]
            real.append(((episode.answers[name] - codec.mean) / codec.spread).float())
            offset = (functions.baseline - codec.mean).float()[:, :, None]
            generated.append((offset + episode.measured(name, functions)) / codec.spread.float())
        truth = torch.cat(real, dim=-1)
        return context, truth.nan_to_num()[:, :, None], torch.cat(generated, dim=-1), ~truth.isnan()


class CriticLoss(_Contest):
    def __init__(self, model: OperatorModel, critic: Critic, lipschitz: float, bfloat16: bool) -> None:
        super().__init__(model, critic, critic, bfloat16)
        self.lipschitz = lipschitz

    def forward(self, episode: Episode) -> Float[Tensor, ""]:
        with torch.no_grad():
            context, real, generated, known = self._answers(episode)
        judge = self.players[1].judge(episode.batch, context.encodings, known)
        scores = judge(torch.cat([real, generated], dim=2))
        penalty = gradient_penalty(judge, real.lerp(generated, episode.blend[..., None]), known, self.lipschitz)
        return PENALTY_WEIGHT * penalty - divergence(scores[:, :, :1], scores[:, :, 1:])


class GeneratorLoss(_Contest):
    """The whole estimate of the divergence, though only its second term depends on the generator."""

    def __init__(self, model: OperatorModel, critic: Critic, bfloat16: bool) -> None:
        super().__init__(model, critic, model, bfloat16)

    def forward(self, episode: Episode) -> Float[Tensor, ""]:
        context, real, generated, known = self._answers(episode)
        critic = self.players[1].requires_grad_(False)
        judge = critic.judge(episode.batch, context.encodings, known)
        loss = divergence(judge(real), judge(generated))
        critic.requires_grad_(True)
        return loss + self.players[0].own_loss(context, episode.answers)


def players(model: OperatorModel, plan: Plan) -> list[Player]:
    critic = untrained_critic(model, plan.seed)
    judging = CriticLoss(model, critic, plan.lipschitz or LIPSCHITZ, plan.bfloat16)
    return [
        Player(loss=judging, groups=[list(critic.parameters())], method=CRITIC, critic=critic),
        Player(loss=GeneratorLoss(model, critic, plan.bfloat16), groups=[list(model.parameters())], method=GENERATOR),
    ]
