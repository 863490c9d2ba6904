"""`python -m experiments.speed [WORK]...` times a GRPO step beside TRL's.

Each contender runs alone in a new process, with all weights trained and the same prompts and precision.
Both sample in process. The `gpu-` works have random weights in Qwen3-0.6B's shape, so nothing is downloaded.
"""

import functools
import importlib
import json
import random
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
GROUP = 8
_STEPS, _MOST_TASKS = 4, 8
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
    device: str = "cpu"

    @property
    def tasks(self) -> int:
        return 2 if self.device == "cpu" else _MOST_TASKS


# `trl-N` takes N samples a pass. Each is without gradient checkpointing, which is slower.
WORKS = {
    "long-prompt": Work(256, 16, 1, ("trl-16", "trl-2")),
    "long-reply": Work(60, 96, 1, ("trl-16", "trl-4")),
    "six-turns": Work(300, 16, 6, ("trl-2",)),
    "gpu-long-prompt": Work(1024, 64, 1, ("trl-16",), "cuda"),
    "gpu-long-reply": Work(128, 512, 1, ("trl-16",), "cuda"),
    "gpu-six-turns": Work(512, 32, 6, ("trl-16",), "cuda"),
}


def reward(reply: str) -> float:
    """Arbitrary, so that it differs within every group and no group can be skipped."""
    return zlib.crc32(reply.encode(errors="replace")) / 2**32


@functools.cache
def prompts(tokens: int, model: str = MODEL) -> list[str]:
    """Each opens with another article, and has about `tokens` tokens once the template is around it."""
    from transformers import AutoTokenizer

    tokenizer: Any = AutoTokenizer.from_pretrained(model)
    request = "\n\nWrite a long essay about this."
    frame = tokenizer.apply_chat_template([{"role": "user", "content": request}], add_generation_prompt=True)
    articles = sorted(ARTICLES.iterdir(), key=str)
    bodies = [tokenizer.encode(article.read_text(encoding="utf-8")) for article in articles]
    if model != MODEL:  # It knows none of their words.
        ids = range(3, len(tokenizer))
        bodies = [random.Random(seed).choices(ids, k=tokens) for seed in range(_MOST_TASKS * _STEPS)]
    room = tokens - len(frame["input_ids"])
    return [tokenizer.decode(ids[:room]) + request for ids in bodies if len(ids) >= room]


class Workload(TextEnv):
    def __init__(self, work: str, model: str) -> None:
        self._work = WORKS[work]
        super().__init__(max_turns=self._work.turns)
        self._prompts = prompts(self._work.prompt_tokens, model)[: self._work.tasks * _STEPS]
        self.num_tasks = len(self._prompts)

    def begin(self, task: int) -> str:
        self._replies = ""
        return self._prompts[task]

    def respond(self, action: str) -> Outcome:
        self._replies += action
        return Outcome(reward(self._replies), "Go on, at length.", done=False)


def time_ours(name: str, model: str, folder: str) -> list[dict[str, float]]:
    """On a CPU, through the command, which tunes the allocator. A GPU's peak can be read only from inside."""
    work = WORKS[name]
    settings: dict[str, Any] = {"steps": _STEPS, "tasks_per_step": work.tasks, "device": work.device}
    settings |= {"group_size": GROUP, "max_new_tokens": work.new_tokens, "eval_episodes": 0}
    if work.device == "cpu":
        command = [*SPICEGYM, "train", "grpo", "--model", model, "--out", folder]
        command += ["--env", f"{__spec__.name}:Workload", f"--arg=work={name}", f"--arg=model={model}"]
        command += [f"--set={key}={value}" for key, value in settings.items()]
        subprocess.run(command, check=True, capture_output=True)
    else:
        from spicegym.recipes import train

        train(
            "grpo", env=Workload, env_args={"work": name, "model": model}, model=model, out=folder, **settings
        )
    steps = metrics_of(Path(folder))
    if any(step["skipped_groups"] for step in steps):
        raise RuntimeError("A group was skipped, so the step did less than the work stated.")
    return steps


def time_trl(name: str, model: str, folder: str, samples_a_pass: int) -> list[dict[str, float]]:
    import datasets
    import transformers

    from spicegym.agents.trl import Rollouts

    trl = importlib.import_module("trl")
    work, ends, precision = WORKS[name], [], _precision(WORKS[name].device)

    class Clock(transformers.TrainerCallback):
        def on_train_begin(self, *_: Any, **__: Any) -> None:
            ends.append(time.perf_counter())

        on_step_end = on_train_begin

    config = trl.GRPOConfig(
        output_dir=folder,
        use_cpu=work.device == "cpu",
        bf16=precision == "bf16",
        model_init_kwargs={"dtype": "float32"},
        gradient_checkpointing=False,
        optim="adamw_torch_fused",
        per_device_train_batch_size=samples_a_pass,
        gradient_accumulation_steps=work.tasks * GROUP // samples_a_pass,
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
        rollouts = Rollouts(Workload, env_args={"work": name, "model": model})
        source = {
            "train_dataset": rollouts.dataset(),
            "rollout_func": rollouts,
            "reward_funcs": rollouts.reward,
        }
    else:
        texts = prompts(work.prompt_tokens, model)[: work.tasks * _STEPS]
        chats = [{"prompt": [{"role": "user", "content": text}]} for text in texts]
        source["train_dataset"] = datasets.Dataset.from_list(chats)
        source["reward_funcs"] = lambda completions, **_: [
            reward(reply[0]["content"]) for reply in completions
        ]
    trainer = trl.GRPOTrainer(model, args=config, callbacks=[Clock()], **source)
    trainer.train()
    lengths = [line["completions/mean_length"] for line in trainer.state.log_history if "reward" in line]
    return [
        {"seconds": end - start, "sampled_tokens": length * work.tasks * GROUP}
        for start, end, length in zip(ends, ends[1:], lengths, strict=False)
    ]


def measure(name: str, model: str, contender: str) -> dict[str, float]:
    """The mean of the steps after the first, and the peak memory of the whole run."""
    with tempfile.TemporaryDirectory() as folder:
        if contender.startswith("trl-"):
            steps, peak = time_trl(name, model, folder, int(contender[4:])), peak_bytes()
        else:
            steps, peak = time_ours(name, model, folder), peak_bytes(of_children=True)
    if WORKS[name].device == "cuda":
        peak = importlib.import_module("torch").cuda.max_memory_allocated()
    return {key: fmean(step[key] for step in steps[1:]) for key in ("seconds", "sampled_tokens")} | {
        "gigabytes": peak / 1e9
    }


def needed_operations(work: Work, model: str, sampled: float) -> float:
    """In weight matrices, with every token run once to sample and three times to learn."""
    from spicegym.llm.local.loading import open_shape
    from spicegym.llm.local.memory import Shape

    shape = Shape.of(open_shape(model))
    between_turns = 17 * (work.turns - 1) * work.tasks * GROUP  # "Go on, at length." and its template.
    tokens = work.tasks * work.prompt_tokens + between_turns + sampled
    return float(4 * 2 * (shape.in_layers * tokens + shape.width * shape.vocabulary * sampled))


def _precision(device: str) -> str:
    from spicegym.llm.local.loading import choose_device, choose_precision

    return choose_precision("auto", choose_device(device))


def _in_new_process(name: str, model: str, contender: str) -> dict[str, float]:
    command = [sys.executable, "-m", __spec__.name, "--one", name, model, contender]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{contender} failed. TRL comes with the bench extra.\n{done.stderr[-2000:]}")
    return dict(json.loads(done.stdout.splitlines()[-1]))


def main(arguments: list[str]) -> None:
    if arguments[:1] == ["--one"]:
        print(json.dumps(measure(*arguments[1:])))
        return
    from experiments.random_models import SHAPES, save_random_with_words

    names = arguments or [name for name, work in WORKS.items() if work.device == "cpu"]
    for device in dict.fromkeys(WORKS[name].device for name in names):
        with tempfile.TemporaryDirectory() as folder:
            on_cpu = device == "cpu"
            model = MODEL if on_cpu else save_random_with_words(Path(folder), SHAPES["Qwen/Qwen3-0.6B"])
            compare([name for name in names if WORKS[name].device == device], model, device)


def compare(names: list[str], model: str, device: str) -> None:
    rate = multiply_rate(device, _precision(device), _RATE_SECONDS if device == "cpu" else 1)
    print(f"{device}, {_precision(device)}; multiply rate {rate / 1e9:,.0f} GFLOP/s")
    for name in names:
        work, ours = WORKS[name], _in_new_process(name, model, "spicegym")
        share = needed_operations(work, model, ours["sampled_tokens"]) / ours["seconds"] / rate
        print(f"{name}, {work.tasks} x {GROUP} samples")
        print(f"  {_row('spicegym', ours)}  {share:.0%} of the multiply rate", flush=True)
        for baseline in work.baselines:
            theirs = _in_new_process(name, model, baseline)
            speed, memory = theirs["seconds"] / ours["seconds"], ours["gigabytes"] / theirs["gigabytes"]
            ratios = f"ours is {speed:.1f}x as fast, in {memory:.0%} of the memory"
            print(f"  {_row(baseline, theirs)}  {ratios}", flush=True)


def _row(contender: str, result: dict[str, float]) -> str:
    return f"{contender:9}" + "{seconds:6.1f} s {gigabytes:5.2f} GB {sampled_tokens:5.0f} sampled".format(
        **result
    )


if __name__ == "__main__":
    main(sys.argv[1:])
