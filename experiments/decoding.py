"""`python -m experiments.decoding` times a token of sampling on the CPU, beside the machine's limits."""

import functools
import itertools
from statistics import fmean, median

import torch

from experiments.measuring import multiply_rate, timed
from experiments.speed import GROUP, MODEL, prompts
from spicegym.agents import SFT, Runner
from spicegym.concurrency import gather, run_sync
from spicegym.llm.local.model import LocalModel
from spicegym.llm.local.scoring import score
from spicegym.llm.settings import TrainableSettings
from spicegym.model import Request, Sampling, Tokens

_ROWS = (1, 4, 16, 64)
_PROMPT_TOKENS, _NEW_TOKENS, _REPEATS = 60, 32, 3


def read_rate() -> float:
    """Bytes a second, from a tensor that no cache holds."""
    numbers = torch.ones(2**28)
    return numbers.nbytes / min(timed(numbers.sum)[0] for _ in range(10))


def draw(model: LocalModel, rows: int, new_tokens: int) -> list[Tokens]:
    texts = itertools.cycle(text for text in prompts(_PROMPT_TOKENS) for _ in range(GROUP))
    requests = [
        Request([{"role": "user", "content": text}], Sampling(new_tokens), seed)
        for seed, text in zip(range(rows), texts, strict=False)
    ]
    return [reply.tokens for reply in run_sync(gather(map(model.reply, requests))) if reply.tokens]


def seconds_a_token(model: LocalModel, rows: int) -> float:
    """Less the time for the prompts."""
    first, whole = (
        median(timed(draw, model, rows, tokens)[0] for _ in range(_REPEATS))
        for tokens in (1, 1 + _NEW_TOKENS)
    )
    return (whole - first) / _NEW_TOKENS


@torch.no_grad()
def divergence(model: LocalModel) -> float:
    """The KL of the sampler from the learner, a token, by the estimate that is never negative."""
    drawn = draw(model, 16, _NEW_TOKENS)
    gaps = torch.cat(score(model.network, drawn)) - torch.tensor([p for each in drawn for p in each.logprobs])
    return fmean((gaps.double().expm1() - gaps).tolist())


def main() -> None:
    bandwidth, rate = read_rate(), functools.cache(lambda precision: multiply_rate("cpu", precision, 5))
    for precision in ("fp32", "auto"):
        model = LocalModel(MODEL, TrainableSettings.parse({"device": "cpu", "precision": precision}))
        # Published weights have so few digits that rounding would not show.
        with Runner("Principia-Math-v0", "expert") as runner:
            SFT(model, learning_rate=1e-5).step(runner.collect(2, 1))
        weights = model.memory.shape.parameters
        stored = weights * (4 if model.precision == "fp32" and model.sampler.is_exact else 2)
        print(f"precision={precision}: KL {divergence(model):.1e}; reading at {bandwidth / 1e9:.0f} GB/s")
        for rows in _ROWS:
            limits = stored / bandwidth, 2 * weights * rows / rate(model.precision)
            print(
                f"  {rows:2} replies: {1e3 * seconds_a_token(model, rows):5.1f} ms a token; "
                "reading needs {:.1f} and arithmetic {:.1f}".format(*(1e3 * limit for limit in limits)),
                flush=True,
            )


if __name__ == "__main__":
    main()
