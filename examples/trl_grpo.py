"""TRL's GRPOTrainer on episodes of several turns: python examples/trl_grpo.py [MODEL] [STEPS] [OUT]"""

import sys
from pathlib import Path

import torch
from trl import GRPOConfig, GRPOTrainer

from spicegym.agents.trl import Rollouts


def main(model: str = "HuggingFaceTB/SmolLM2-135M-Instruct", steps: str = "5", out: str = "runs/trl") -> None:
    config = GRPOConfig(
        out,
        max_steps=int(steps),
        num_generations=8,
        per_device_train_batch_size=8,
        max_completion_length=12,  # Of each turn.
        learning_rate=1e-5,
        logging_steps=1,
        save_strategy="no",
        use_cpu=not torch.cuda.is_available(),
        bf16=torch.cuda.is_available(),
    )
    bisect = f"{Path(__file__).with_name('new_environment.py')}:Bisect"  # Or any id, such as Shop-v0.
    with Rollouts(bisect, env_args={"max_turns": 3}) as rollouts:
        trainer = GRPOTrainer(
            model,
            args=config,
            train_dataset=rollouts.dataset(),
            rollout_func=rollouts,
            reward_funcs=rollouts.reward,
        )
        trainer.train()
    trainer.save_model()


if __name__ == "__main__":
    main(*sys.argv[1:])
