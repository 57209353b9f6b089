"""The generator G(η, question, demos): a small network, so that many samples cost one pass of the trunk."""

import torch
from jaxtyping import Float
from torch import Tensor, nn

from genicon_models.networks.trunk import GatedMlp
from genicon_models.spec import PATCH_NOISE, ModelSpec

LAYERS = 2


class Head(nn.Module):
    def __init__(self, spec: ModelSpec, features: int) -> None:
        super().__init__()
        architecture, width = spec.architecture, spec.architecture.width
        self.shared = spec.noise_width - PATCH_NOISE * architecture.patches
        self.generative = architecture.generative
        if self.generative:
            self.noise = nn.Linear(self.shared + PATCH_NOISE, width, bias=False)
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
            local = noise[..., self.shared :].unflatten(-1, (-1, PATCH_NOISE))
            by_patch = torch.cat([noise[..., None, : self.shared].expand(*local.shape[:-1], -1), local], dim=-1)
            hidden = hidden + self.noise(by_patch) * self.noise_scale(hidden)
        for layer in self.layers:
            hidden = hidden + layer(hidden)
        # The answer keeps all its digits, whatever precision the layers run in.
        with torch.autocast(hidden.device.type, enabled=False):
            return self.out(hidden.float())
