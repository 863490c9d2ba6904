"""Our GRPO beside TRL's own trainer, on one batch. Each computes its advantages, loss and gradients alone."""

import math
from random import Random

import pytest
import torch
from datasets import Dataset
from transformers import TrainerCallback
from trl import GRPOConfig, GRPOTrainer

from spicegym import Episode, Turn, llm
from spicegym.agents import GRPO, normalised
from spicegym.model import Tokens
from support import make_tokenizer

GROUP, LONGEST, TEMPERATURE, RATE = 4, 7, 0.7, 0.003
EPSILON = 1e-3  # At its usual 1e-8, Adam would turn the rounding error of a zero gradient into a whole step.
_dice = Random(0)
PROMPTS = {name: _dice.choices(range(250), k=length) for name, length in {"a": 5, "b": 9, "c": 3}.items()}
REPLIES = {
    name: [_dice.choices(range(250), k=_dice.randint(1, LONGEST)) for _ in range(GROUP)] for name in PROMPTS
}
REWARDS = {"a": [1.0, 0.0, 0.25, 0.0], "b": [0.0, -1.0, 2.0, 0.5], "c": [1.0] * GROUP}


def gradients(module):
    return {name: parameter.grad.clone() for name, parameter in module.named_parameters()}


def updates_of_trl(folder, out, **settings):
    """The gradients of two updates, and what it logs of each."""
    seen = []

    class Watch(TrainerCallback):
        def on_pre_optimizer_step(self, *_, model, **more):
            seen.append(gradients(model))

    def rollout(prompts, trainer):
        replies = [REPLIES[name][place % GROUP] for place, name in enumerate(prompts)]
        return {
            "prompt_ids": [PROMPTS[name] for name in prompts],
            "completion_ids": replies,
            "logprobs": None,
        }

    def reward(prompts, **_):
        return [REWARDS[name][place % GROUP] for place, name in enumerate(prompts)]

    config = GRPOConfig(
        str(out),
        **{"use_cpu": True, "bf16": False, "save_strategy": "no", "disable_tqdm": True, "logging_steps": 1},
        **{"num_generations": GROUP, "per_device_train_batch_size": GROUP * len(PROMPTS)},
        **{"max_steps": 2, "num_iterations": 2, "max_completion_length": LONGEST, "temperature": TEMPERATURE},
        **{"learning_rate": RATE, "lr_scheduler_type": "constant", "adam_beta2": 0.99, "max_grad_norm": 1e9},
        adam_epsilon=EPSILON,
        **settings,
    )
    tasks = Dataset.from_dict({"prompt": list(PROMPTS)})
    trainer = GRPOTrainer(
        folder,
        reward,
        config,
        tasks,
        processing_class=make_tokenizer(),
        rollout_func=rollout,
        callbacks=[Watch()],
    )
    trainer.train()
    return seen, trainer.state.log_history[:2]


def updates_of_ours(folder, **options):
    model, seen = llm.load(folder, precision="fp32"), []

    def episode(prompt, reply, reward):
        tokens = Tokens(tuple(prompt), tuple(reply), (0.0,) * len(reply), TEMPERATURE, 0, model.identity)
        return Episode(turns=[Turn("", "", reward, tokens=tokens)])

    groups = [
        [episode(PROMPTS[n], *own) for own in zip(REPLIES[n], REWARDS[n], strict=True)] for n in PROMPTS
    ]
    # Small passes, so that the batch is split, and prompts are shared within each pass.
    learner = GRPO(
        model, learning_rate=RATE, max_grad_norm=1e9, updates_per_step=2, micro_batch_tokens=24, **options
    )
    learner.optimizer.param_groups[0]["eps"] = EPSILON
    learner.optimizer.register_step_pre_hook(lambda *_: seen.append(gradients(model.network.module)))
    return seen, learner.step(groups)


def as_trl_normalises(rewards):
    """It divides by the sample's standard deviation plus 1e-4, and we by the population's."""
    spread = torch.tensor(rewards).std().item()
    return [value * spread / (spread + 1e-4) * math.sqrt(1 - 1 / GROUP) for value in normalised(rewards)]


DR_GRPO = {"loss_type": "dr_grpo", "scale_rewards": "none"}
KL = {"beta": 0.3, "use_bias_correction_kl": False}


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        (DR_GRPO, {"length_scale": LONGEST}),
        (DR_GRPO | KL, {"length_scale": LONGEST, "kl_weight": 0.3}),
        (
            {"loss_type": "grpo", "scale_rewards": "group"} | KL,
            {"length_scale": None, "advantage": as_trl_normalises, "kl_weight": 0.3},
        ),
    ],
    ids=["Dr. GRPO", "Dr. GRPO with KL", "GRPO with KL"],
)
def test_the_loss_and_gradients_of_two_updates_are_trls(tiny, tmp_path, theirs, ours):
    wanted, (_, logged) = updates_of_trl(tiny(), tmp_path, **theirs)
    found, metrics = updates_of_ours(tiny(), **ours)
    for trls, own in zip(wanted, found, strict=True):
        assert trls.keys() == own.keys()
        for name, gradient in trls.items():
            assert (own[name] - gradient).norm() < 1e-4 * gradient.norm(), name
    assert metrics["loss"] == pytest.approx(logged["loss"], rel=1e-3)
    # TRL counts every token of the second update, and we the trained ones of both.
    clipped = logged["clip_ratio/region_mean"] * sum(len(r) for group in REPLIES.values() for r in group)
    assert (
        2 * metrics["clip_share"] * metrics["trained_tokens"] == pytest.approx(clipped, rel=1e-4) and clipped
    )
