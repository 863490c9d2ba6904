"""The real GRPOTrainer, on tiny random models."""

import itertools
import re
import runpy
from pathlib import Path

import pytest
from trl import GRPOConfig, GRPOTrainer

from spicegym import InfrastructureError, InputError, Outcome, TextEnv
from spicegym.agents.trl import Rollouts
from spicegym.benchmarks import evaluate
from spicegym.registry import registered_ids
from support import (
    SMALL_MODELS,
    TEMPLATE,
    Letters,
    Plain,
    make_tokenizer,
    same_tensors,
    save_tiny_model,
    weights_of,
)

pytestmark = pytest.mark.filterwarnings("ignore:You are using 'rollout_func'")
ROOT = Path(__file__).parents[2]
FORGETFUL = TEMPLATE.replace("m.content", "m.content if m.role == 'user' else m.content.split('/')[-1]")
# transformers renamed it in 5.23.
CHECKPOINTING = (
    "activation" if hasattr(GRPOConfig, "activation_checkpointing") else "gradient"
) + "_checkpointing"


@pytest.fixture
def trainer_for(tiny, tmp_path):
    def trainer_for(rollouts, model=None, template=TEMPLATE, options=(), **settings):
        sizes = {"num_generations": 4, "per_device_train_batch_size": 4, "max_completion_length": 4}
        quiet = {"save_strategy": "no", "disable_tqdm": True, "logging_steps": 1}
        settings = {"max_steps": 1, CHECKPOINTING: False, **sizes, **quiet, **settings}
        return GRPOTrainer(
            model or tiny(),
            args=GRPOConfig(str(tmp_path), use_cpu=True, bf16=False, **settings),
            processing_class=make_tokenizer(template),
            train_dataset=rollouts.dataset(8),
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
    example = runpy.run_path(str(ROOT / "examples" / "trl_grpo.py"))
    example["main"](tiny(), "1", str(tmp_path))
    assert not same_tensors(weights_of(tiny()), weights_of(tmp_path))


@pytest.fixture(scope="module")
def roomy(tmp_path_factory):
    """Its tokens are bytes, and some prompts have thousands."""
    sizes = {"num_hidden_layers": 1, "max_position_embeddings": 2**15}
    return save_tiny_model(tmp_path_factory.mktemp("roomy"), **sizes)


@pytest.mark.parametrize("env", registered_ids())
def test_an_adapter_takes_a_step_on_every_environment(trainer_for, roomy, env):
    from peft import LoraConfig

    with Rollouts(env, env_args={"max_turns": 2, **SMALL_MODELS.get(env, {})}) as rollouts:
        options = {"peft_config": LoraConfig(r=2, task_type="CAUSAL_LM")}
        sizes = {"num_generations": 2, "per_device_train_batch_size": 2}
        trainer = trainer_for(rollouts, roomy, options=options, **sizes)
        # A random model's episodes all earn the same.
        trainer.reward_funcs = [lambda **batch: [r + i for i, r in enumerate(rollouts.reward(**batch))]]
        trainer.train()
    step = trainer.state.log_history[0]
    assert step["episodes/errors"] == 0 and step["grad_norm"] > 0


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
    ending = ["<|end|>", "<|eos|>"] if end == ["<|end|>"] else end
    assert seen == [batch["prompt_ids"][0], whole[: -1 - len(ending)]]
    closing = "<|eos|><|end|>" if end == ["<|eos|>"] else "<|end|>"
    between = f"{closing}\n<|start|>user\nAgain.<|end|>\n<|start|>assistant\n"
    assert tokenizer.decode(batch["completion_ids"][0]) == f"ab/x{between}y{''.join(ending)}"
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


@pytest.mark.parametrize(("reply", "trained_tokens"), [("xyz", 4 * 2), ("xxxx", 0)])
def test_only_a_reply_that_was_cut_off_counts_as_truncated(trainer_for, reply, trained_tokens):
    with Rollouts(Letters, env_args={"max_turns": 1}, stop="y") as rollouts:
        trainer = trainer_for(rollouts, mask_truncated_completions=True)
        script(trainer, reply)
        batch = trainer._generate_and_score_completions([{"prompt": "seed 0"} for _ in range(4)])
    assert batch["num_items_in_batch"] == trained_tokens


def test_a_turn_is_closed_once_where_the_template_puts_a_space_first(trainer_for):
    with Rollouts(Letters) as rollouts:
        trainer = trainer_for(rollouts, template=TEMPLATE.replace("<|end|>", " <|eos|>"))
        script(trainer, ["x", "<|eos|>"])
        (completion,) = rollouts(["seed 0"], trainer)["completion_ids"]
    assert trainer.processing_class.decode(completion).startswith("x<|eos|>\n<|start|>user")


def test_rows_are_drawn_evenly_from_all_tasks():
    def tasks_in(num_tasks, rows):
        with Rollouts(type("Sized", (Letters,), {"num_tasks": num_tasks})) as rollouts:
            return [int(re.match(r"task (\d+)", row)[1]) for row in rollouts.dataset(rows)["prompt"][:]]

    assert sorted(tasks_in(3, 6)) == [0, 0, 1, 1, 2, 2]
    some = tasks_in(10**12, None)
    assert len(set(some)) == 100_000 and max(some) > 10**11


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


def test_the_saved_model_knows_its_tasks_and_the_test_side_is_refused(trainer_for, tmp_path):
    (tasks := tmp_path / "tasks.csv").write_text("question,answer\nOne?,1\nTwo?,2\n")
    with Rollouts("Principia-Math-v0", env_args={"tasks": tasks}) as rollouts:
        (trainer := trainer_for(rollouts)).train()
        trainer.save_model()
        trainer.save_model(str(tmp_path / "elsewhere"))
    for folder in (tmp_path, tmp_path / "elsewhere"):
        with pytest.raises(InputError, match="was trained on 1 of these 2"):
            evaluate("Principia-Math-v0", folder, env_args={"tasks": tasks})
    with (
        Rollouts("Shop-v0", env_args={"split": "test"}) as rollouts,
        pytest.raises(InputError, match="never"),
    ):
        trainer_for(rollouts).train()
