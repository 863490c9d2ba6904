"""Train a small GPT on train.npy."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

VOCABULARY, CONTEXT = 128, 32
WIDTH, HEADS, LAYERS = 64, 2, 2
MLP_WIDTH = 256
BATCH = 32
STEPS = 68
LEARNING_RATE = 0.015
EMBEDDING_RATE = 0.3
MUON_RATE, MOMENTUM = 0.06, 0.8
ANGLES = torch.outer(torch.arange(CONTEXT), 0.01 ** torch.linspace(0, 1, WIDTH // HEADS // 2))
TURNS = torch.polar(torch.ones_like(ANGLES), ANGLES)


def rotate(x: Tensor) -> Tensor:
    """Turn each pair of channels by an angle that grows with the position."""
    pairs = torch.view_as_complex(x.unflatten(-1, (-1, 2)))
    return torch.view_as_real(pairs * TURNS[: x.size(2)]).flatten(-2)


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attention_norm = nn.LayerNorm(WIDTH)
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH, bias=False)
        self.value_embedding = nn.Embedding(VOCABULARY, WIDTH)
        self.out = nn.Linear(WIDTH, WIDTH, bias=False)
        self.mlp_norm = nn.LayerNorm(WIDTH)
        self.up = nn.Linear(WIDTH, MLP_WIDTH, bias=False)
        self.down = nn.Linear(MLP_WIDTH, WIDTH, bias=False)

    def forward(self, x: Tensor, tokens: Tensor) -> Tensor:
        q, k, v = self.qkv(self.attention_norm(x)).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        v = v + self.value_embedding(tokens).unflatten(-1, (HEADS, -1)).transpose(1, 2)
        attended = functional.scaled_dot_product_attention(rotate(q), rotate(k), v, is_causal=True)
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        return x + self.down(functional.gelu(self.up(self.mlp_norm(x))))


class GPT(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, WIDTH)
        self.blocks = nn.ModuleList(Block() for _ in range(LAYERS))
        self.norm = nn.LayerNorm(WIDTH)
        self.head = nn.Linear(WIDTH, VOCABULARY, bias=False)

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.embedding(tokens)
        for block in self.blocks:
            x = block(x, tokens)
        return self.head(self.norm(x))


def orthogonalise(matrix: Tensor) -> Tensor:
    """Push every singular value towards 1, by a Newton-Schulz iteration."""
    is_tall = matrix.size(0) > matrix.size(1)
    x: Tensor = (matrix.T if is_tall else matrix) / (matrix.norm() + 1e-7)
    for _ in range(5):
        gram = x @ x.T
        x = x.addmm(gram.addmm(gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.T if is_tall else x


@torch.no_grad()
def muon_step(velocities: dict[Tensor, Tensor], rate: float) -> None:
    for weight, velocity in velocities.items():
        assert weight.grad is not None
        velocity.lerp_(weight.grad, 1 - MOMENTUM)
        direction = orthogonalise(weight.grad.lerp(velocity, MOMENTUM))
        weight.sub_(direction, alpha=rate * max(1, weight.size(0) / weight.size(1)) ** 0.5)


def schedule(step: int) -> float:
    """A plateau, then a straight line to zero over the second half."""
    return min(1, 2 * (1 - step / STEPS))


def train(model: GPT) -> None:
    documents = torch.from_numpy(np.load("train.npy")).long()
    tables = [module.weight for module in model.modules() if isinstance(module, nn.Embedding)]
    matrices = [module.weight for module in model.blocks.modules() if isinstance(module, nn.Linear)]
    velocities: dict[Tensor, Tensor] = {weight: torch.zeros_like(weight) for weight in matrices}
    others = [model.head.weight, *(weight for weight in model.parameters() if weight.ndim == 1)]
    groups: list[dict[str, object]] = [{"params": tables, "lr": EMBEDDING_RATE}, {"params": others}]
    adam = torch.optim.Adam(groups, LEARNING_RATE, betas=(0.8, 0.95), fused=True)
    scheduler = torch.optim.lr_scheduler.LambdaLR(adam, schedule)
    for step in range(STEPS):
        batch = documents[torch.arange(step * BATCH, (step + 1) * BATCH) % len(documents)]
        loss = functional.cross_entropy(model(batch[:, :-1]).flatten(0, 1), batch[:, 1:].flatten())
        loss.backward()
        adam.step()
        muon_step(velocities, MUON_RATE * schedule(step))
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
