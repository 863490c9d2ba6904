"""Train a small GPT on train.npy."""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

VOCABULARY, CONTEXT = 128, 32
WIDTH, HEADS, LAYERS = 64, 2, 2
MLP_WIDTH = 256
BATCH = 32
STEPS = 570
WARMUP = 20
LEARNING_RATE = 0.003


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attention_norm = nn.LayerNorm(WIDTH)
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH, bias=False)
        self.out = nn.Linear(WIDTH, WIDTH, bias=False)
        self.mlp_norm = nn.LayerNorm(WIDTH)
        self.up = nn.Linear(WIDTH, MLP_WIDTH, bias=False)
        self.down = nn.Linear(MLP_WIDTH, WIDTH, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(self.attention_norm(x)).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        return x + self.down(functional.gelu(self.up(self.mlp_norm(x))))


class GPT(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, WIDTH)
        self.positions = nn.Embedding(CONTEXT, WIDTH)
        self.blocks = nn.ModuleList(Block() for _ in range(LAYERS))
        self.norm = nn.LayerNorm(WIDTH)
        for weight in self.parameters():
            if weight.ndim == 2:
                nn.init.normal_(weight, std=0.02)

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.embedding(tokens) + self.positions.weight[: tokens.size(1)]
        for block in self.blocks:
            x = block(x)
        return functional.linear(self.norm(x), self.embedding.weight)


def schedule(step: int) -> float:
    """A warm-up, then a cosine down to a tenth."""
    return min(1, (step + 1) / WARMUP) * (0.55 + 0.45 * math.cos(math.pi * step / STEPS))


def train(model: GPT) -> None:
    documents = torch.from_numpy(np.load("train.npy")).long()
    adam = torch.optim.Adam(model.parameters(), LEARNING_RATE, betas=(0.9, 0.95), fused=True)
    scheduler = torch.optim.lr_scheduler.LambdaLR(adam, schedule)
    for step in range(STEPS):
        batch = documents[torch.arange(step * BATCH, (step + 1) * BATCH) % len(documents)]
        loss = functional.cross_entropy(model(batch[:, :-1]).flatten(0, 1), batch[:, 1:].flatten())
        loss.backward()
        adam.step()
        scheduler.step()
        model.zero_grad()
        if step % 10 == 0:
            print(f"step {step}/{STEPS} loss {loss.item():.3f}")


@torch.no_grad()
def predict(tokens: np.ndarray) -> np.ndarray:
    return np.asarray(gpt(torch.from_numpy(tokens))[:, -1].log_softmax(-1))


torch.manual_seed(0)
gpt = GPT()
train(gpt)
