"""LoRA folders as peft saves them, and what spicegym saves of its own adapters."""

import json

import peft
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

import support
from spicegym import InputError, llm
from spicegym.agents import SFT, Runner
from spicegym.recipes import train
from support import Letters, save_tiny_model

PROBE = tuple(range(5, 25))


def logits_of(folder, **settings):
    return llm.load(folder, **{"precision": "fp32"} | settings).network.plain_logits(PROBE).float()


@pytest.fixture(scope="module")
def tied(tmp_path_factory):
    return save_tiny_model(tmp_path_factory.mktemp("tied"), tie_word_embeddings=True)


@pytest.mark.parametrize("modules", [["q_proj", "v_proj"], ["lm_head", "v_proj"], ["embed_tokens"]])
def test_a_peft_folder_gives_pefts_outputs_with_or_without_a_tokenizer(tied, tmp_path, modules):
    config = peft.LoraConfig(r=2, target_modules=modules, init_lora_weights=False)
    tuned = peft.get_peft_model(AutoModelForCausalLM.from_pretrained(tied), config)
    tuned.save_pretrained(tmp_path, save_embedding_layers=False)
    wanted = tuned(torch.tensor([PROBE])).logits[0]
    assert (
        torch.allclose(logits_of(tmp_path), wanted, atol=1e-3)
        and (wanted - logits_of(tied)).abs().max() > 0.1
    )
    assert (logits_of(tmp_path, precision="bf16") - wanted).norm() < 0.1 * wanted.norm()


@pytest.mark.parametrize("modules", ["lm_head,q_proj", "embed_tokens", "q_proj"])
@pytest.mark.parametrize("adapter_only", [False, True])
def test_an_adapter_on_tied_embeddings_is_saved_as_it_was_trained(tied, tmp_path, modules, adapter_only):
    model = llm.load(tied, precision="fp32", lora_rank=2, lora_modules=modules)
    SFT(model, learning_rate=0.05).step(Runner(Letters, "expert").collect(2))
    model.save(tmp_path, adapter_only=adapter_only)
    trained = model.network.plain_logits(PROBE)
    assert (
        torch.allclose(logits_of(tmp_path), trained, atol=1e-3)
        and (trained - logits_of(tied)).abs().max() > 0.01
    )


def test_a_run_saves_its_adapter_alone_and_another_trains_on_from_it(tiny, tmp_path):
    small = {"steps": 1, "tasks_per_step": 1, "group_size": 4, "max_new_tokens": 4, "eval_episodes": 0}
    run = {"env": f"{support.__file__}:Letters", "learning_rate": 0.01, "precision": "fp32", **small}
    whole, alone = (
        train("grpo", out=tmp_path / str(flag), model=tiny(), lora_rank=2, save_adapter=flag, **run)
        for flag in (False, True)
    )
    assert not (alone.path / "model" / "model.safetensors").exists()
    theirs = peft.PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(tiny()), alone.model)
    assert torch.allclose(theirs(torch.tensor([PROBE])).logits[0], logits_of(whole.model), atol=1e-3)
    later = [
        train("grpo", out=tmp_path / f"on-{n}", model=r.model, **run) for n, r in enumerate((whole, alone))
    ]
    assert torch.allclose(*(logits_of(each.model) for each in later), atol=0.05)
    with pytest.raises(InputError, match="save_adapter would do nothing"):
        train("grpo", out=tmp_path / "none", model=tiny(), save_adapter=True, **run)


def test_an_adapter_that_lacks_its_tensors_or_its_base_is_refused(tiny, tmp_path):
    llm.load(tiny(), lora_rank=2).save(tmp_path, adapter_only=True)
    tensors = load_file(path := tmp_path / "adapter_model.safetensors")
    save_file({name: tensor for name, tensor in tensors.items() if "v_proj" not in name}, path)
    with pytest.raises(InputError, match="missing adapter keys"):
        llm.load(tmp_path)
    config = json.loads((path := tmp_path / "adapter_config.json").read_text())
    path.write_text(json.dumps(config | {"base_model_name_or_path": None}))
    with pytest.raises(InputError, match="does not say which model it adapts"):
        llm.load(tmp_path)
