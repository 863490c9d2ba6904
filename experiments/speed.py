"""`python -m experiments.speed [WORK]...` times a GRPO step beside TRL's, on the CPU.

Each contender runs alone in a new process, with all weights trained and the same prompts and precision.
"""

import functools
import importlib
import json
import subprocess
import sys
import tempfile
import time
import zlib
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from experiments.commands import SPICEGYM, metrics_of
from experiments.measuring import multiply_rate, peak_bytes
from spicegym.env import Outcome, TextEnv
from spicegym.envs.spice.sources import ARTICLES

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TASKS, GROUP = 2, 8
_STEPS = 4
# A baseline's step takes minutes, beside which what a first step sets up is small.
_BASELINE_STEPS = 2
# A shared machine can run at half speed for seconds on end.
_RATE_SECONDS = 10


@dataclass(frozen=True)
class Work:
    prompt_tokens: int
    new_tokens: int
    turns: int
    baselines: tuple[str, ...]


# `trl-N` takes N samples a pass. Each is without gradient checkpointing, which is slower.
WORKS = {
    "long-prompt": Work(256, 16, 1, ("trl-16", "trl-2")),
    "long-reply": Work(60, 96, 1, ("trl-16", "trl-4")),
    "six-turns": Work(300, 16, 6, ("trl-2",)),
}


def reward(reply: str) -> float:
    """Arbitrary, so that it differs within every group and no group can be skipped."""
    return zlib.crc32(reply.encode(errors="replace")) / 2**32


@functools.cache
def prompts(tokens: int) -> list[str]:
    """Each opens with another article, and has about `tokens` tokens once the template is around it."""
    from transformers import AutoTokenizer

    tokenizer: Any = AutoTokenizer.from_pretrained(MODEL)
    request = "\n\nWrite a long essay about this."
    frame = tokenizer.apply_chat_template([{"role": "user", "content": request}], add_generation_prompt=True)
    articles = sorted(ARTICLES.iterdir(), key=str)
    bodies = [tokenizer.encode(article.read_text(encoding="utf-8")) for article in articles]
    room = tokens - len(frame["input_ids"])
    return [tokenizer.decode(ids[:room]) + request for ids in bodies if len(ids) >= room][: TASKS * _STEPS]


class Workload(TextEnv):
    def __init__(self, work: str) -> None:
        self._work = WORKS[work]
        super().__init__(max_turns=self._work.turns)
        self._prompts = prompts(self._work.prompt_tokens)
        self.num_tasks = len(self._prompts)

    def begin(self, task: int) -> str:
        self._replies = ""
        return self._prompts[task]

    def respond(self, action: str) -> Outcome:
        self._replies += action
        return Outcome(reward(self._replies), "Go on, at length.", done=False)


def time_ours(name: str, folder: str) -> list[dict[str, float]]:
    """Through the command, with its default tuning."""
    settings = {"steps": _STEPS, "tasks_per_step": TASKS, "device": "cpu"}
    settings |= {"group_size": GROUP, "max_new_tokens": WORKS[name].new_tokens, "eval_episodes": 0}
    pairs = [f"{key}={value}" for key, value in settings.items()]
    command = [*SPICEGYM, "train", "grpo", "--model", MODEL, "--out", folder]
    command += ["--env", f"{__spec__.name}:Workload", "--arg", f"work={name}"]
    subprocess.run([*command, *(f"--set={pair}" for pair in pairs)], check=True, capture_output=True)
    steps = metrics_of(Path(folder))
    if any(step["skipped_groups"] for step in steps):
        raise RuntimeError("A group was skipped, so the step did less than the work stated.")
    return steps


def time_trl(name: str, folder: str, samples_a_pass: int) -> list[dict[str, float]]:
    import datasets
    import transformers

    from spicegym.agents.trl import Rollouts

    trl = importlib.import_module("trl")
    work, ends, precision = WORKS[name], [], _precision()

    class Clock(transformers.TrainerCallback):
        def on_train_begin(self, *_: Any, **__: Any) -> None:
            ends.append(time.perf_counter())

        on_step_end = on_train_begin

    config = trl.GRPOConfig(
        output_dir=folder,
        use_cpu=True,
        bf16=precision == "bf16",
        model_init_kwargs={"dtype": "float32"},
        gradient_checkpointing=False,
        optim="adamw_torch_fused",
        per_device_train_batch_size=samples_a_pass,
        gradient_accumulation_steps=TASKS * GROUP // samples_a_pass,
        num_generations=GROUP,
        max_completion_length=work.new_tokens,
        max_steps=_BASELINE_STEPS,
        learning_rate=1e-5,
        logging_steps=1,
        save_strategy="no",
        report_to="none",
    )
    source: dict[str, Any] = {}
    if work.turns > 1:  # TRL samples and learns. Our adapter only passes the turns to and fro.
        rollouts = Rollouts(Workload, env_args={"work": name})
        source = {
            "train_dataset": rollouts.dataset(),
            "rollout_func": rollouts,
            "reward_funcs": rollouts.reward,
        }
    else:
        chats = [{"prompt": [{"role": "user", "content": text}]} for text in prompts(work.prompt_tokens)]
        source["train_dataset"] = datasets.Dataset.from_list(chats)
        source["reward_funcs"] = lambda completions, **_: [
            reward(reply[0]["content"]) for reply in completions
        ]
    trainer = trl.GRPOTrainer(MODEL, args=config, callbacks=[Clock()], **source)
    trainer.train()
    lengths = [line["completions/mean_length"] for line in trainer.state.log_history if "reward" in line]
    return [
        {"seconds": end - start, "sampled_tokens": length * TASKS * GROUP}
        for start, end, length in zip(ends, ends[1:], lengths, strict=False)
    ]


def measure(name: str, contender: str) -> dict[str, float]:
    """The mean of the steps after the first, and the peak memory of the whole run."""
    with tempfile.TemporaryDirectory() as folder:
        if contender.startswith("trl-"):
            steps, peak = time_trl(name, folder, int(contender[4:])), peak_bytes()
        else:
            steps, peak = time_ours(name, folder), peak_bytes(of_children=True)
    return {key: fmean(step[key] for step in steps[1:]) for key in ("seconds", "sampled_tokens")} | {
        "gigabytes": peak / 1e9
    }


def needed_operations(work: Work, sampled: float) -> float:
    """In weight matrices, with every token run once to sample and three times to learn."""
    from transformers import AutoConfig

    config = AutoConfig.from_pretrained(MODEL)
    width, grouping = config.hidden_size, config.num_key_value_heads / config.num_attention_heads
    body = config.num_hidden_layers * width * (2 * width * (1 + grouping) + 3 * config.intermediate_size)
    between_turns = 17 * (work.turns - 1) * TASKS * GROUP  # "Go on, at length." and the template's marks.
    tokens = TASKS * work.prompt_tokens + between_turns + sampled
    return float(4 * 2 * (body * tokens + width * config.vocab_size * sampled))


def _precision() -> str:
    from spicegym.llm.local.loading import choose_device, choose_precision

    return choose_precision("auto", choose_device("cpu"))


def _in_new_process(name: str, contender: str) -> dict[str, float]:
    command = [sys.executable, "-m", __spec__.name, "--one", name, contender]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{contender} failed. TRL comes with the bench extra.\n{done.stderr[-2000:]}")
    return dict(json.loads(done.stdout.splitlines()[-1]))


def main(arguments: list[str]) -> None:
    if arguments[:1] == ["--one"]:
        print(json.dumps(measure(*arguments[1:])))
        return
    rate = multiply_rate("cpu", _precision(), _RATE_SECONDS)
    print(f"{MODEL}, {TASKS} x {GROUP} samples, {_precision()}; multiply rate {rate / 1e9:.0f} GFLOP/s")
    for name in arguments or WORKS:
        ours = _in_new_process(name, "spicegym")
        share = needed_operations(WORKS[name], ours["sampled_tokens"]) / ours["seconds"] / rate
        print(f"{name}\n  {_row('spicegym', ours)}  {share:.0%} of the multiply rate", flush=True)
        for baseline in WORKS[name].baselines:
            theirs = _in_new_process(name, baseline)
            speed, memory = theirs["seconds"] / ours["seconds"], ours["gigabytes"] / theirs["gigabytes"]
            ratios = f"ours is {speed:.1f}x as fast, in {memory:.0%} of the memory"
            print(f"  {_row(baseline, theirs)}  {ratios}", flush=True)


def _row(contender: str, result: dict[str, float]) -> str:
    return f"{contender:9}" + "{seconds:6.1f} s {gigabytes:5.2f} GB {sampled_tokens:5.0f} sampled".format(
        **result
    )


if __name__ == "__main__":
    main(sys.argv[1:])
