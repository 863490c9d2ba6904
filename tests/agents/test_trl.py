"""The real GRPOTrainer, on tiny random models."""

import itertools
import runpy
from pathlib import Path

import pytest
from trl import GRPOConfig, GRPOTrainer

from spicegym import InfrastructureError, InputError, Outcome, TextEnv
from spicegym.agents.trl import Rollouts
from support import TEMPLATE, Letters, Plain, make_tokenizer, same_tensors, weights_of

pytestmark = pytest.mark.filterwarnings("ignore:You are using 'rollout_func'")
FORGETFUL = TEMPLATE.replace("m.content", "m.content if m.role == 'user' else m.content.split('/')[-1]")


@pytest.fixture
def trainer_for(tiny, tmp_path):
    def trainer_for(rollouts, model=None, template=TEMPLATE, options=(), **settings):
        sizes = {"num_generations": 4, "per_device_train_batch_size": 4, "max_completion_length": 4}
        quiet = {"save_strategy": "no", "disable_tqdm": True, "logging_steps": 1}
        settings = {"max_steps": 1, "activation_checkpointing": False, **sizes, **quiet, **settings}
        return GRPOTrainer(
            model or tiny(),
            args=GRPOConfig(str(tmp_path), use_cpu=True, bf16=False, **settings),
            processing_class=make_tokenizer(template),
            train_dataset=rollouts.dataset(),
            rollout_func=rollouts,
            reward_funcs=rollouts.reward,
            **dict(options),
        )

    return trainer_for


def script(trainer, *replies):
    """Has the trainer draw `replies` in turn, a token for each piece. Returns the prompts that it gets."""
    seen, waiting = [], itertools.cycle(replies)

    def generate(prompts, *_):
        seen.extend(prompts)
        ids = trainer.processing_class.convert_tokens_to_ids(list(next(waiting)))
        return [ids] * len(prompts), [[-1.0] * len(ids)] * len(prompts), None

    trainer._generate_single_turn = generate
    return seen


def trained(batch, row=0):
    return list(itertools.compress(batch["completion_ids"][row], batch["env_mask"][row]))


def test_a_model_learns_an_environment_of_two_turns(trainer_for):
    with Rollouts(Letters) as rollouts:
        sizes = {"num_generations": 16, "per_device_train_batch_size": 16}
        trainer = trainer_for(
            rollouts, max_steps=16, learning_rate=0.02, lr_scheduler_type="constant", **sizes
        )
        trainer.train()
    first, *_, last, _ = trainer.state.log_history
    assert first["episodes/turns"] == 2 and first["completions/max_length"] == 8
    assert first["reward"] < 0.4 and last["reward"] > 0.55


def test_the_example_changes_the_weights(tiny, tmp_path):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "trl_grpo.py"))
    example["main"](tiny(), "1", str(tmp_path))
    assert not same_tensors(weights_of(tiny()), weights_of(tmp_path))


def test_the_shop_is_played_over_several_turns_with_an_adapter(trainer_for):
    from peft import LoraConfig

    with Rollouts("Shop-v0", env_args={"max_turns": 3}) as rollouts:
        trainer = trainer_for(rollouts, options={"peft_config": LoraConfig(r=2, task_type="CAUSAL_LM")})
        assert trainer.train().global_step == 1
    assert trainer.state.log_history[0]["episodes/turns"] == 3


@pytest.mark.parametrize("template", [TEMPLATE, FORGETFUL], ids=["plain", "rewrites history"])
@pytest.mark.parametrize("end", [["<|end|>"], ["<|eos|>"], []], ids=["end", "other stop", "cut off"])
def test_the_sampled_ids_alone_are_trained_after_the_context_that_they_were_drawn_in(
    trainer_for, template, end
):
    with Rollouts(Letters) as rollouts:
        trainer = trainer_for(rollouts, template=template)
        replies = [["a", "b", "/", "x", *end], ["y", *end]]  # The tokenizer would join the first two.
        seen = script(trainer, *replies)
        batch = rollouts(["task 1, seed 5"], trainer)
    tokenizer, whole = trainer.processing_class, batch["prompt_ids"][0] + batch["completion_ids"][0]
    assert tokenizer.convert_ids_to_tokens(trained(batch)) == replies[0] + replies[1]
    assert seen == [batch["prompt_ids"][0], whole[: -len(replies[1])]]
    closing = "<|eos|><|end|>" if end == ["<|eos|>"] else "<|end|>"
    between = f"{closing}\n<|start|>user\nAgain.<|end|>\n<|start|>assistant\n"
    assert tokenizer.decode(batch["completion_ids"][0]) == f"ab/x{between}y{''.join(end)}"
    assert [(turn.action, turn.cut_off) for turn in batch["episodes"][0].turns] == [
        ("ab/x", not end),
        ("y", not end),
    ]


@pytest.mark.parametrize(("stop", "action", "kept"), [([], "xyz", 4), ("yz", "x", 3)])
def test_what_trl_draws_past_a_turns_end_is_dropped(trainer_for, stop, action, kept):
    with Rollouts(Letters, env_args={"max_turns": 1}, stop=stop) as rollouts:
        trainer = trainer_for(rollouts)
        script(trainer, ["x", "y", "z", "<|end|>", "q", "q"])
        batch = rollouts(["seed 0"], trainer)
    assert batch["episodes"][0].turns[0].action == action and len(trained(batch)) == kept


def test_a_samplers_log_probabilities_line_up_with_its_tokens(trainer_for):
    with Rollouts(Letters) as rollouts:
        trainer = trainer_for(rollouts)
        script(trainer, "xy")
        assert rollouts(["seed 0"], trainer)["logprobs"] is None
        trainer.use_vllm = True
        batch = rollouts(["seed 0"], trainer)
    assert batch["logprobs"] == [[-kept for kept in batch["env_mask"][0]]]


@pytest.mark.parametrize("env", [Letters, Plain])
def test_a_group_shares_its_task_and_not_its_samples(trainer_for, env):
    with Rollouts(env) as rollouts:
        rows = rollouts.dataset(12)["prompt"]
        assert len(set(rows)) == 12 and len(rollouts.dataset()) == (6 if env is Letters else 1000)
        batch = rollouts([rows[0]] * 3 + [rows[1]], trainer_for(rollouts))
    one, two, three, other = batch["prompt_ids"]
    assert one == two == three != other and len(set(map(tuple, batch["completion_ids"]))) == 4


def test_a_failure_is_no_reward_and_moves_no_baseline(trainer_for):
    scores = iter([1.0, None, 3.0, 2.0, None, None, None, None])

    class Faulty(TextEnv):
        def begin(self, task):
            return "Go."

        def respond(self, action):
            if (score := next(scores)) is None:
                raise InfrastructureError("The judge is down.")
            return Outcome(score)

    with Rollouts(Faulty, retries=0, concurrency=1) as rollouts:
        trainer = trainer_for(rollouts, scale_rewards="none")
        trainer.train()
        assert list(trainer._logs["advantages"]) == [-1, 0, 1, 0]
        assert trainer.state.log_history[0]["episodes/errors"] == 0.25
        assert trainer.state.log_history[0]["completions/min_length"] == 0
        with pytest.raises(InfrastructureError, match="The judge is down"):
            rollouts(["seed 0"] * 4, trainer)


def test_a_full_context_ends_the_episode_with_its_score(trainer_for):
    with Rollouts(Letters, env_args={"step_rewards": False}, max_context=64) as rollouts:
        trainer = trainer_for(rollouts)
        script(trainer, "xy")
        batch = rollouts(["seed 0"], trainer)
        assert batch["episodes"][0].reward == 0.5 and batch["env_mask"] == [[1, 1]]
        with pytest.raises(InputError, match="Lower max_completion_length"):
            rollouts(["seed 0"], trainer_for(rollouts, max_completion_length=60))


def test_mistakes_are_named(trainer_for, monkeypatch):
    with pytest.raises(InputError, match="Pass max_completion_length to GRPOConfig"):
        Rollouts(Letters, max_new_tokens=3)
    with Rollouts(Letters) as rollouts:
        with pytest.raises(InputError, match=r"Use rollouts.dataset\(\)"):
            rollouts([[{"role": "user", "content": "Hi"}]], trainer_for(rollouts))
        trainer = trainer_for(rollouts)
        trainer.tools = [print]
        with pytest.raises(InputError, match="Leave out tools="):
            rollouts(["seed 0"], trainer)
        trainer.tools, trainer.use_vllm = [], True
        monkeypatch.setattr(type(trainer.accelerator), "num_processes", 2)
        with pytest.raises(InputError, match="would hang"):
            rollouts(["seed 0"], trainer)
