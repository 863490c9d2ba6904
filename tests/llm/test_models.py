import shutil

import pytest
import torch
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

from spicegym import InfrastructureError, InputError, llm
from spicegym.agents import SFT, Runner
from spicegym.concurrency import run_sync
from spicegym.llm.specs import load_shared
from spicegym.model import Sampling
from support import Letters, same_tensors, weights_of


def ask(model, **settings):
    model.sampling = Sampling(**settings)
    return run_sync(model.ask("Hello", seed=1))


def test_a_stop_string_ends_a_reply_and_the_limit_cuts_one_off(tiny):
    model = llm.load(tiny())
    whole = ask(model, max_new_tokens=10)
    stop = next(c for c in whole.text[3:] if c.isascii())
    stopped = ask(model, max_new_tokens=10, stop=[stop])
    assert whole.cut_off and not stopped.cut_off
    assert stopped.text == whole.text.partition(stop)[0]
    assert stopped.tokens.reply == whole.tokens.reply[: len(stopped.tokens.reply)] != whole.tokens.reply


@pytest.mark.parametrize(("architecture", "lora_rank"), [("llama", 0), ("llama", 4), ("gemma3_text", 4)])
def test_a_saved_model_opens_with_transformers_and_is_the_trained_one(
    tiny, tmp_path, architecture, lora_rank
):
    model = llm.load(tiny(architecture), lora_rank=lora_rank, precision="fp32")
    before = ask(model, max_new_tokens=4, temperature=0).tokens
    SFT(model, learning_rate=0.02).step(Runner(Letters, "expert").collect(2))
    after = ask(model, max_new_tokens=4, temperature=0).tokens
    assert (before.version, after.version) == (0, 1) and after.logprobs != before.logprobs
    model.save(tmp_path)
    assert AutoTokenizer.from_pretrained(tmp_path).chat_template
    saved = AutoModelForCausalLM.from_pretrained(tmp_path)
    assert not any("lora" in name for name in saved.state_dict())
    logprob = saved(torch.tensor([after.prompt])).logits[0, -1].log_softmax(-1)[after.reply[0]]
    assert logprob.item() == pytest.approx(after.logprobs[0], abs=1e-4)


def test_bf16_training_keeps_updates_and_digits_that_bf16_cannot_hold(tiny, tmp_path):
    model, original = llm.load(tiny(), precision="bf16"), weights_of(tiny())
    model.save(tmp_path / "untouched")
    assert same_tensors(weights_of(tmp_path / "untouched"), original)
    SFT(model, learning_rate=1e-6).step(Runner(Letters, "expert").collect(2))
    model.save(tmp_path / "trained")
    change = (weights_of(tmp_path / "trained")["model.norm.weight"] - original["model.norm.weight"]).abs()
    assert change.min() > 0 and change.max() < 2e-6


def test_environments_share_one_copy_of_a_spec(tiny):
    assert load_shared(tiny()) is load_shared(tiny())


def test_bad_specs_name_the_cause(tiny, tmp_path):
    with pytest.raises(InputError, match="no model folder"):
        llm.load(tmp_path / "absent")
    model = shutil.copytree(tiny(), tmp_path / "model")
    with pytest.raises(InputError, match=r"no config\.json\. Did you mean .*model\?"):
        llm.load(tmp_path)
    with pytest.raises(InputError, match="should be 'auto', 'bf16' or 'fp32'"):
        llm.load(model, precision="bf6")
    weights = weights_of(tiny())
    del weights["model.norm.weight"]
    save_file(weights, model / "model.safetensors")
    with pytest.raises(InputError, match=r"lacks 1 of its tensors, such as model\.norm\.weight"):
        llm.load(model)


def test_a_function_is_a_model():
    async def later(messages):
        return " ".join(message["content"] for message in messages) + " STOP more"

    assert ask(llm.load(later), system_prompt="Hi", stop=[" STOP"]).text == "Hi Hello"
    with pytest.raises(InfrastructureError, match="ZeroDivisionError"):
        ask(llm.load(lambda _: 1 / 0))
    with pytest.raises(InputError, match="must return a string"):
        ask(llm.load(lambda _: None))
