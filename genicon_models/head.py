"""The generator G(η, question, demos): a small network, so that many samples cost one pass of the trunk."""

import torch
from jaxtyping import Float
from torch import Tensor, nn

from genicon_models.spec import Architecture
from genicon_models.trunk import GatedMlp

# η is laid out as [per operator | per pair | per patch of the pair]. The first part is shared by all
# questions of a prompt.
OPERATOR_NOISE = 8
PAIR_NOISE = 8
PATCH_NOISE = 4
LAYERS = 2


def noise_width(architecture: Architecture) -> int:
    return (OPERATOR_NOISE + PAIR_NOISE + PATCH_NOISE * architecture.patches) * architecture.generative


class Head(nn.Module):
    def __init__(self, architecture: Architecture, features: int) -> None:
        super().__init__()
        width = architecture.width
        self.generative = architecture.generative
        if self.generative:
            self.noise = nn.Linear(OPERATOR_NOISE + PAIR_NOISE + PATCH_NOISE, width, bias=False)
            self.noise_scale = nn.Linear(width, width)
            nn.init.constant_(self.noise_scale.bias, 0.5)
        # With an unbounded gate each layer would square its input, and a rare η would give a wild sample.
        self.layers = nn.ModuleList(GatedMlp(width, nn.Sigmoid()) for _ in range(LAYERS))
        self.out = nn.Linear(width, features)
        with torch.no_grad():
            self.out.weight.mul_(0.1)
            self.out.bias.zero_()

    def forward(
        self, context: Float[Tensor, "*questions patch width"], noise: Float[Tensor, "*questions sample noise"]
    ) -> Float[Tensor, "*questions sample patch feature"]:
        hidden = context.unsqueeze(-3)
        if self.generative:
            shared = OPERATOR_NOISE + PAIR_NOISE
            local = noise[..., shared:].unflatten(-1, (-1, PATCH_NOISE))
            by_patch = torch.cat([noise[..., None, :shared].expand(*local.shape[:-1], -1), local], dim=-1)
            hidden = hidden + self.noise(by_patch) * self.noise_scale(hidden)
        for layer in self.layers:
            hidden = hidden + layer(hidden)
        # The answer keeps all its digits, whatever precision the layers run in.
        with torch.autocast(hidden.device.type, enabled=False):
            return self.out(hidden.float())
