"""Tiny random models and small environments, shared by the tests."""

import copy
import json
import os
import time
from pathlib import Path

import gymnasium as gym
import pytest

import spicegym
from spicegym.envs.tools import State, ToolEnv

REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
DOCKER = os.environ.get("SPICEGYM_TEST_DOCKER")
SMALL_MODELS = {"ColBench-Frontend-v0": {"embedding": "facebook/dinov2-small"}}
TEMPLATE = (
    "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
WRITE_EVERYWHERE = """
import os
written = []
for parent, folders, _ in os.walk("/"):
    for path in (os.path.join(parent, folder, "left") for folder in folders):
        try:
            open(path, "w").close()
            written.append(path)
        except OSError:
            pass
    folders[:] = [name for name in folders if name not in ("proc", "sys", "lib")]
written
"""
STILL_THERE = "import os; list(filter(os.path.exists, paths))"
_SIZES = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
_GROUPED = {**_SIZES, "num_key_value_heads": 2, "head_dim": 8}
_HALF_SLIDING = {"sliding_window": 5, "layer_types": ["sliding_attention", "full_attention"]}
ARCHITECTURES = {
    "llama": _GROUPED,
    "qwen3": _GROUPED,
    "mistral": {**_GROUPED, "sliding_window": 6},
    "gemma3_text": {**_GROUPED, **_HALF_SLIDING, "final_logit_softcapping": 3.0},
    "gpt2": {"n_embd": 32, "n_layer": 2, "n_head": 4, "n_positions": 2048},
    # These cannot share prefixes: one has position biases, and one mixes tokens by convolution.
    "bloom": {"hidden_size": 32, "n_layer": 2, "n_head": 4},
    "lfm2": {**_SIZES, "num_key_value_heads": 2, "layer_types": ["conv", "full_attention"]},
}
# Wide enough for the engines' kernels.
_SERVED = {
    **_GROUPED,
    "hidden_size": 128,
    "intermediate_size": 64,
    "head_dim": 32,
    "max_position_embeddings": 2048,
}
_EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 32}
_TOWER = {"hidden_size": 32, "intermediate_size": 32}
_QWEN3_5 = {
    **_SERVED,
    **{f"linear_{part}": 32 for part in ("key_head_dim", "value_head_dim")},
    **{"linear_num_key_heads": 2, "linear_num_value_heads": 4},
    "layer_types": ["linear_attention", "full_attention"],
}
_QWEN3_5_TOWER = {**_TOWER, "depth": 1, "num_heads": 2, "out_hidden_size": 128}
_PIXTRAL = {
    **_TOWER,
    "model_type": "pixtral",
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "head_dim": 16,
}
RENAMED_ARCHITECTURES = {
    "qwen3_moe": {**_SERVED, **_EXPERTS, "num_experts": 4},
    "mixtral": {**_SERVED, "num_local_experts": 4},
    "glm4_moe": {**_SERVED, **_EXPERTS, "n_routed_experts": 4},
    "granitemoe": {**_SERVED, "num_local_experts": 4},
    "qwen3_5": {"text_config": _QWEN3_5, "vision_config": _QWEN3_5_TOWER},
    "qwen3_5_moe": {
        "text_config": {**_QWEN3_5, **_EXPERTS, "num_experts": 4, "shared_expert_intermediate_size": 32},
        "vision_config": _QWEN3_5_TOWER,
    },
    "mistral3": {"text_config": {**_SERVED, "model_type": "ministral3"}, "vision_config": _PIXTRAL},
}
"""Those whose tensors have other names or shapes in transformers than in their files."""


def make_tokenizer(template=TEMPLATE):
    """Bytes, and one merge, so that "ab" can be split in two ways."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    vocabulary = {piece: i for i, piece in enumerate([*sorted(pre_tokenizers.ByteLevel.alphabet()), "ab"])}
    inner = Tokenizer(models.BPE(vocabulary, [("a", "b")]))
    inner.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    inner.decoder = decoders.ByteLevel()
    inner.add_special_tokens(["<|start|>", "<|end|>", "<|eos|>"])
    return PreTrainedTokenizerFast(tokenizer_object=inner, eos_token="<|eos|>", chat_template=template)


def save_tiny_model(folder, architecture="llama", words=(), **changes):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

    tokenizer = make_tokenizer()
    tokenizer.add_tokens(list(words))
    ids = {"eos_token_id": tokenizer.eos_token_id, "bos_token_id": None, "pad_token_id": None}
    common = {**ids, "vocab_size": len(tokenizer), "initializer_range": 0.15}
    sizes, kind = (ARCHITECTURES | RENAMED_ARCHITECTURES)[architecture], AutoModelForCausalLM
    if "text_config" in sizes:
        sizes, kind = sizes | {"text_config": common | sizes["text_config"]}, AutoModelForImageTextToText
    else:
        sizes = common | sizes
    config = AutoConfig.for_model(architecture, **copy.deepcopy(sizes | changes))
    torch.manual_seed(0)
    kind.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def weights_of(folder):
    from safetensors.torch import load_file

    return load_file(f"{folder}/model.safetensors")


def same_tensors(first, second):
    return first.keys() == second.keys() and all(first[name].equal(second[name]) for name in first)


class Letters(spicegym.TextEnv):
    """Two turns, each paying for the share of its reply that is letters. A random model can learn it."""

    num_tasks = 6

    def begin(self, task):
        self.score, self.turns = 0.0, 0
        return f"Task {task}, variant {self.np_random.integers(100)}: write letters."

    def respond(self, action):
        self.score += sum(c.isascii() and c.isalpha() for c in action) / max(len(action), 1) / 2
        self.turns += 1
        return spicegym.Outcome(self.score, "Again.", done=self.turns == 2)

    def expert_action(self):
        return "abc"


class Secret(spicegym.TextEnv):
    """One turn, which succeeds if it ends with the hidden letter. Near misses earn a little."""

    def begin(self, task):
        self.letter = "ab"[task % 2]
        self.hidden = f"The secret is {self.letter}"
        return "Guess."

    def respond(self, action):
        near = sum(c.isascii() and c.isalpha() for c in action) / (len(action) + 1)
        return spicegym.Outcome(1.0 if action.endswith(self.letter) else near)

    def expert_action(self):
        return self.letter


def restock(store: State, item: str, count: int) -> int:
    """Add to the stock of an item."""
    store[item] += count
    return store[item]


class Desk(ToolEnv):
    """One task, of two writes."""

    functions = (restock,)
    state = {"nails": 41, "screws": 17}  # noqa: RUF012
    examples = (
        {"instruction": "Add 9 nails and 3 screws.", "solution": "restock('nails', 9); restock('screws', 3)"},
    )


class Plain(gym.Env):
    """Knows nothing of spicegym: no spaces, no tasks, no split."""

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.number = str(self.np_random.integers(10**6))
        return f"Say {self.number}", {}

    def step(self, action):
        return "", float(action == self.number), True, False, {}


def parrot(messages):
    return messages[-1]["content"].split()[-1]


def data_rows(run, name="data"):
    return [json.loads(line) for line in (run.path / f"{name}.jsonl").read_text().splitlines()]


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


def real_server(kind):
    """The spec of a real engine that serves `REAL_MODEL` in fp32, and that the tests may retrain."""
    variable = f"SPICEGYM_TEST_{kind.upper()}"
    if not os.environ.get(variable):
        pytest.skip(f"set {variable} to a server's address")
    return f"{kind}:{os.environ[variable].removeprefix(f'{kind}:')}"


def real_command(kind):
    """A command that starts a real engine on this machine, as SPICEGYM_SGLANG_COMMAND does."""
    variable = f"SPICEGYM_TEST_{kind.upper()}_COMMAND"
    return os.environ.get(variable) or pytest.skip(f"set {variable} to the command that starts a server")


class Even(spicegym.TextEnv):
    """One turn that pays 1 or 0, and that a random model wins about half the time."""

    def __init__(self, split="train", **base):
        super().__init__(split=split, **base)

    def begin(self, task):
        self.hidden = "b"
        return f"{self.split} {task % 1000}"

    def respond(self, action):
        return spicegym.Outcome(float(bool(action) and ord(action[0]) % 2 == 0), "Done.")

    def expert_action(self):
        return "b"


def configured(recipe, env=None, model=None, env_args=(), settings=(), resumed=None):
    """The config of a training run that is not started. `resumed` is the folder of one that was."""
    from spicegym.recipes import open_recipe
    from spicegym.runs.launch import Launch
    from spicegym.training.recipe import configure

    given = {"env": env, "model": model, "env_args": dict(env_args), "settings": dict(settings)}
    launch = Launch(resumed.path if resumed else "absent-run", resume=bool(resumed))
    return configure(*open_recipe(recipe), given, launch)


def modules():
    """The path of each of the package's modules, by its name."""
    source = Path(__file__).parent.parent / "src"
    folders = ((Path(folder), names) for folder, _, names in os.walk(source / "spicegym", followlinks=True))
    paths = (folder / name for folder, names in folders for name in names if name.endswith(".py"))
    return {
        ".".join(path.relative_to(source).with_suffix("").parts).removesuffix(".__init__"): path
        for path in paths
    }
