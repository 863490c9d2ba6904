import asyncio

import pytest
import torch
from transformers import AutoConfig, AutoModelForSequenceClassification

import support
from spicegym import InfrastructureError, InputError
from spicegym.llm.small_models import load_scorer
from support import make_tokenizer

PAIRS = [
    ("Why?", "So."),
    ("Why?", "No."),
    ("Why not?", "Because <|end|> \ud800"),
    ("Why?", "So."),
    ("?" * 500, ""),
]


def scores(scorer, pairs):
    async def together():
        return await asyncio.gather(*(scorer.score(*pair) for pair in pairs))

    return asyncio.run(together())


@pytest.mark.parametrize(("architecture", "labels", "chats"), [("llama", 1, True), ("bert", 2, False)])
def test_a_classifier_scores_a_batch_as_it_scores_one(tmp_path, architecture, labels, chats):
    tokenizer = make_tokenizer(support.TEMPLATE if chats else None)
    sizes = {**support.ARCHITECTURES["llama"], "vocab_size": len(tokenizer), "max_position_embeddings": 128}
    torch.manual_seed(0)
    config = AutoConfig.for_model(architecture, num_labels=labels, initializer_range=0.3, **sizes)
    module = AutoModelForSequenceClassification.from_config(config).eval()
    module.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    scorer = load_scorer(tmp_path, precision="fp32")
    together = scores(scorer, PAIRS)
    assert together == pytest.approx([scores(scorer, [pair])[0] for pair in PAIRS], abs=1e-5)
    chat = [{"role": "user", "content": "Why?"}, {"role": "assistant", "content": "So."}]
    inputs = tokenizer.apply_chat_template(chat) if chats else tokenizer(*PAIRS[0])
    (logits,) = module(torch.tensor([inputs["input_ids"]])).logits.tolist()
    assert together[0] == pytest.approx(logits[0] if labels == 1 else logits[1] - logits[0], abs=1e-5)
    assert together[0] != together[1]


def test_a_model_with_no_trained_head_is_refused(tiny):
    with pytest.raises(InputError, match="trained sequence classifier"):
        load_scorer(tiny())


def test_a_function_can_be_named_and_its_faults_are_no_scores(tmp_path):
    (tmp_path / "mine.py").write_text("def short(prompt, reply):\n    return 1 / len(reply)\n")
    scorer = load_scorer(f"{tmp_path / 'mine.py'}:short")
    assert scores(scorer, [("?", "ab")]) == [0.5]
    with pytest.raises(InfrastructureError, match="ZeroDivision"):
        scores(scorer, [("?", "")])
    with pytest.raises(InputError, match="must return a number"):
        scores(load_scorer(lambda prompt, reply: "good"), [("?", "")])
