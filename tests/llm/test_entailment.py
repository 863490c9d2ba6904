import asyncio
import importlib.util

import pytest
import torch
from transformers import AutoConfig, AutoModelForSequenceClassification

from spicegym import InfrastructureError, InputError
from spicegym.concurrency import gather, run_sync
from spicegym.llm import small_models
from spicegym.llm.local.small_models import EntailmentClassifier
from spicegym.llm.small_models import Inference, load_entailment
from support import make_tokenizer

SIEGE = "In 1683 the Ottomans besieged Vienna, but the Polish king defeated them."


def infer(model, premise, hypothesis):
    return run_sync(model.infer(premise, hypothesis))


def save_classifier(folder, labels):
    tokenizer = make_tokenizer(None)
    sizes = {"hidden_size": 16, "num_attention_heads": 2, "num_hidden_layers": 1, "intermediate_size": 16}
    positions = {"relative_attention": True, "share_att_key": True, "pos_att_type": ["p2c", "c2p"]}
    torch.manual_seed(0)
    config = AutoConfig.for_model(
        "deberta-v2",
        vocab_size=len(tokenizer),
        max_position_embeddings=96,
        position_buckets=8,
        initializer_range=0.3,
        id2label=dict(enumerate(labels)),
        **sizes | positions,
    )
    module = AutoModelForSequenceClassification.from_config(config).eval()
    module.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return module, tokenizer


def test_the_default_model_reads_meaning():
    model = load_entailment()
    assert infer(model, SIEGE, "The king of Poland beat the Ottomans.").entailment > 0.9
    assert infer(model, SIEGE, "The Ottomans defeated the Polish king.").contradiction > 0.9
    assert infer(model, SIEGE, "The Polish king loved music.").neutral > 0.9


@pytest.mark.parametrize(
    "labels", [("CONTRADICTION", "ENTAILMENT", "NEUTRAL"), ("not_entailment", "entailment")]
)
def test_labels_come_from_the_config_and_company_changes_nothing(tmp_path, monkeypatch, labels):
    monkeypatch.setattr("spicegym.llm.local.loading.choose_precision", lambda *_: "fp32")
    module, tokenizer = save_classifier(tmp_path, labels)
    pairs = [("x" * size, "So.") for size in range(1, 24)]  # One is as long as the table of positions.
    model = load_entailment(tmp_path)
    together = asyncio.run(gather(model.infer(*pair) for pair in pairs))
    for pair, found in zip(pairs, together, strict=True):
        wanted = module(**tokenizer(*pair, return_tensors="pt")).logits[0].softmax(0).tolist()
        assert found.entailment == pytest.approx(wanted[1], abs=1e-5)
        assert found.contradiction == pytest.approx(wanted[0] if len(labels) == 3 else 0, abs=1e-5)
        assert sum(found) == pytest.approx(1)
    assert sum(infer(model, "\ud800 é" * 60, "")) == pytest.approx(1)


def test_no_part_of_a_long_text_is_left_unread(tmp_path):
    save_classifier(tmp_path, Inference._fields)
    classifier = EntailmentClassifier(str(tmp_path))
    classifier._read = lambda premise, part: Inference(
        *((0, 0, 1) if "lie" in part else (1, 0, 0) if "proof" in premise else (0, 1, 0))
    )
    for place in range(0, 300, 7):
        before, after = "x " * place, " x" * (300 - place)
        assert classifier(f"{before}proof{after}", "It holds.") == (1, 0, 0)
        assert classifier("proof", f"{before}lie{after}") == (0, 0, 1)


@pytest.mark.parametrize(
    ("verdict", "meant"),
    [
        (True, (1, 0, 0)),
        (0.25, (0.25, 0.75, 0)),
        ("contradiction", (0, 0, 1)),
        (Inference(0, 1, 0), (0, 1, 0)),
    ],
)
def test_a_function_stands_in(verdict, meant):
    assert infer(load_entailment(lambda premise, hypothesis: verdict), "a", "b") == meant


@pytest.mark.parametrize(
    "function", [lambda *_: "yes", lambda *_: float("nan"), lambda *_: 2, lambda *_: 1 / 0]
)
def test_a_functions_fault_is_no_verdict(function):
    with pytest.raises(InfrastructureError, match="entailment model <lambda>"):
        infer(load_entailment(function), "a", "b")


def test_a_model_that_cannot_be_opened_is_an_error(tmp_path, monkeypatch):
    save_classifier(tmp_path, ("bad", "good"))
    with pytest.raises(InputError, match="none is 'entailment'"):
        load_entailment(tmp_path)
    monkeypatch.setattr(small_models, "ENTAILMENT_MODEL", str(tmp_path / "gone"))
    model = load_entailment(small_models.ENTAILMENT_MODEL)
    with pytest.raises(InfrastructureError, match="no such folder"):
        infer(model, "a", "b")


def test_without_torch_it_says_what_to_install_or_pass(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r'pip install "\.\[train\]" \(or pass entailment= a function'):
        load_entailment()
