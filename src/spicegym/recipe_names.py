"""The recipes' names, apart from the recipes, so that `--help` imports none."""

TRAINING = (
    "agglm",
    "cocomix",
    "dpo",
    "dreamgym",
    "early-experience",
    "factuality",
    "grpo",
    "hero",
    "igsp",
    "j1",
    "paragator",
    "rlhi",
    "rllm",
    "sd-ra-it",
    "self-challenging",
    "self-improving-pretraining",
    "sft",
    "spice",
    "sweet-rl",
    "thinking-midtraining",
)
DATA = ("autodata", "cot-self-instruct", "natural-reasoning", "natural-thoughts", "principia", "rewire")
