"""Small networks that hold the patterns which are hard to tie to a plan."""

import math
from typing import NamedTuple

import torch
from torch import nn
from torch.nn import functional as F


@torch.no_grad()
def sqnr(reference, other):
    noise = (reference - other).double().square().sum()
    return math.inf if noise == 0 else 10 * math.log10(reference.double().square().sum() / noise)


def as_if_trained(module):
    """Untrained batch norms change nothing, which would hide a wrong fold."""
    for part in module.modules():
        if isinstance(part, nn.modules.batchnorm._BatchNorm):
            nn.init.uniform_(part.weight, 0.3, 2)
            nn.init.normal_(part.bias, std=0.3)
            nn.init.normal_(part.running_mean, std=0.3)
            nn.init.uniform_(part.running_var, 0.2, 1)
            part.weight.data[0] *= -1
            part.weight.data[1] = 0
        elif isinstance(part, nn.Conv2d | nn.ConvTranspose2d | nn.Linear):
            nn.init.kaiming_normal_(part.weight)
    return module.eval()


class Convolutions(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.ZeroPad2d(1), nn.Conv2d(3, 8, 3, bias=False), nn.BatchNorm2d(8))
        self.relu = nn.ReLU(inplace=True)
        self.twice = nn.Conv2d(8, 8, 3, padding=1)
        self.first_norm, self.second_norm, self.late_norm = nn.BatchNorm2d(8), nn.BatchNorm2d(8), nn.BatchNorm2d(8)
        self.left, self.right = nn.Conv2d(8, 4, 1), nn.Conv2d(8, 4, 3, padding="same", groups=4)
        self.layer_scale = nn.Parameter(torch.rand(4) + 0.5)
        self.gated = nn.Conv2d(8, 8, 1)
        self.last = nn.Conv2d(8, 8, 3, padding=1)
        self.up = nn.Sequential(nn.ConvTranspose2d(8, 8, 2, stride=2, groups=2), nn.BatchNorm2d(8))
        self.uneven = nn.Conv2d(8, 4, 1)
        self.register_buffer("units", torch.tensor([1.0, 30, 0.02, 5]).view(4, 1, 1))
        self.head = nn.Sequential(nn.Flatten(), nn.Linear(32, 16, bias=False), nn.BatchNorm1d(16), nn.ReLU6())

    def forward(self, image):
        x = self.relu(self.stem(image))
        y = F.relu(self.first_norm(self.twice(x)))
        y = self.second_norm(self.twice(y))
        y += x
        x = F.max_pool2d(self.relu(y), 2)
        x = torch.cat([self.left(x) * self.layer_scale.view(-1, 1, 1), F.relu6(self.right(x))], dim=1)
        x = F.silu(self.gated(x), inplace=True)
        x = self.last(F.avg_pool2d(x, 2))
        x.relu_()
        return self.head(self.last(self.late_norm(x))), self.up(x), (self.uneven(x) - 1) / self.units


class Answer(NamedTuple):
    logits: torch.Tensor
    extras: dict


class Attention(nn.Module):
    def __init__(self, width=32):
        super().__init__()
        self.table = nn.Embedding(128, width)
        self.qkv = nn.Linear(width, 3 * width)
        self.encoder = nn.TransformerEncoderLayer(width, 2, 32, dropout=0.1, batch_first=True)
        self.mix, self.offset = nn.Parameter(torch.randn(width, width) / 6), nn.Parameter(torch.randn(width))
        self.tied = nn.Linear(width, 128, bias=False)
        self.tied.weight = self.table.weight

    def forward(self, ids, mask, temperature=1.0):
        x = self.table(ids)
        q, k, v = self.qkv(x).chunk(3, dim=-1)
        x = x + (q @ k.transpose(1, 2) / 6).softmax(-1) @ v
        x = x + F.scaled_dot_product_attention(q, k, v, attn_mask=mask[:, None].bool())
        x = self.encoder(x, src_key_padding_mask=mask == 0)
        x = F.gelu(x @ self.mix + self.offset)
        pooled = torch.addmm(self.offset, x[:, 0], self.mix)
        return Answer(self.tied(x) / temperature, {"pooled": pooled, "absent": None})


def tokens(rows, length):
    lengths = torch.randint(2, length + 1, (rows, 1))
    return {"ids": torch.randint(128, (rows, length)), "mask": (torch.arange(length) < lengths).long()}
