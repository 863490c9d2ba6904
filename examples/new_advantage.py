"""A new advantage function in a loop of your own: python examples/new_advantage.py [MODEL] [STEPS]"""

import sys
from statistics import fmean

import spicegym
from spicegym.agents import GRPO, Runner


def by_rank(rewards: list[float]) -> list[float]:
    """The share of its group that an episode beats, less the share that beats it."""
    return [fmean((own > other) - (own < other) for other in rewards) for own in rewards]


def main(spec: str = "HuggingFaceTB/SmolLM2-135M-Instruct", steps: str = "10") -> None:
    model = spicegym.llm.load(spec, lora_rank=8)
    learner = GRPO(
        model,
        learning_rate=1e-4,
        advantage=by_rank,
        # Partial credit for mentioning the answer, since a small model is seldom exactly right at first.
        transform=lambda group: [episode.reward + episode.info["contains_answer"] for episode in group],
    )
    with Runner("SPICE-Corpus-v0", model, max_new_tokens=24) as runner:
        for step in range(1, int(steps) + 1):
            groups = runner.collect(tasks=4, group_size=8)
            metrics = learner.step(groups)
            mentions = fmean(e.info["contains_answer"] for group in groups for e in group if not e.error)
            print(
                f"step {step}: {mentions:.0%} mention the answer, {metrics['trained_tokens']} tokens trained"
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
