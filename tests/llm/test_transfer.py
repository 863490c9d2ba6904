"""Weights reach a server whole, under the names of the checkpoint that it was started on."""

import shutil
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file, save_file

from spicegym import InputError, llm
from spicegym.agents import GRPO, Runner
from spicegym.concurrency import run_sync
from spicegym.llm.local import transfer
from spicegym.llm.local.transfer import Broadcast, Staging, check_nccl
from spicegym.llm.remote.endpoint import Endpoint
from spicegym.llm.remote.sglang import SGLang
from spicegym.llm.remote.vllm import VLLM
from spicegym.llm.settings import ModelSettings
from support import RENAMED_ARCHITECTURES, Letters, real_command, weights_of

PROBE = tuple(range(5, 45))
families = pytest.mark.parametrize("family", ["llama", "gpt2", *RENAMED_ARCHITECTURES])
needs_nccl = pytest.mark.skipif(not torch.distributed.is_nccl_available(), reason="this torch has no NCCL")


@torch.no_grad()
def changed(folder, **settings):
    """A model whose every trainable tensor has moved."""
    model = llm.load(folder, precision="fp32", **settings)
    noise = torch.Generator().manual_seed(0)
    for tensor in model.weights.tensors.values():
        tensor += 0.05 * torch.randn(tensor.shape, generator=noise)
    return model


def by_folder(model, tmp_path):
    tensors = dict(model.weights.merged())
    with Staging(model.network.module, tmp_path) as staging, staging.model("one", tensors) as folder:
        return weights_of(folder)


def by_broadcast(model, tmp_path):
    """What is announced and sent, with a list in place of the process group."""
    sent, received = [], {}

    class Receiver:
        label = url = ""

        async def read_label(self):
            return self.label

        async def receive_weights(self, name, parts, label):
            for manifest, send in parts:
                await send()
                assert manifest.shapes == [list(tensor.shape) for tensor in sent]
                received.update(zip(manifest.names, map(torch.clone, sent), strict=True))
                sent.clear()

    broadcast, engine = Broadcast([], "", model.network.module), Receiver()
    broadcast._channels[engine] = sent.append
    run_sync(broadcast.sender("one", dict(model.weights.merged()))(engine))
    return received


@families
@pytest.mark.parametrize("lora_rank", [0, 2])
@pytest.mark.parametrize("way", [by_folder, by_broadcast])
def test_what_is_sent_turns_the_checkpoint_into_the_learner(
    tiny, tmp_path, monkeypatch, family, lora_rank, way
):
    monkeypatch.setattr(transfer, "_PART_BYTES", 1)
    model, started_on = changed(tiny(family), lora_rank=lora_rank), weights_of(tiny(family))
    received = way(model, tmp_path)
    assert received.keys() == {name for name in started_on if ".visual." not in name}
    served = shutil.copytree(tiny(family), tmp_path / "served")
    save_file(started_on | received, served / "model.safetensors")
    theirs, before = (
        llm.load(f, precision="fp32").network.plain_logits(PROBE) for f in (served, tiny(family))
    )
    ours = model.network.plain_logits(PROBE)
    assert (ours - theirs).abs().max() < 1e-3 and (ours - before).abs().max() > 0.05


@pytest.mark.parametrize("family", ["llama", "qwen3_5", "mistral3"])
def test_an_adapter_names_the_layers_of_the_checkpoint(tiny, tmp_path, family):
    model = changed(tiny(family), lora_rank=2)
    tensors = dict(model.weights.in_use())
    with Staging(model.network.module, tmp_path) as staging, staging.adapter("one", tensors) as folder:
        names = load_file(f"{folder}/adapter_model.safetensors")
    layers = {name.removeprefix("base_model.model.").partition(".lora_")[0] + ".weight" for name in names}
    assert layers and layers <= weights_of(tiny(family)).keys()


@needs_nccl
@pytest.mark.parametrize("engine", [SGLang, VLLM])
def test_another_nccl_is_named_before_any_group_is_made(serve, monkeypatch, engine):
    def learner_has(*version):
        group = SimpleNamespace(get_runtime_nccl_version=lambda: version)
        monkeypatch.setattr(torch.distributed, "ProcessGroupNCCL", group)

    server = serve(engine.__name__.lower())
    engine = engine(Endpoint(server.url, ModelSettings()))
    learner_has(2, 30, 7)
    check_nccl(engine, None)
    learner_has(2, 29, 7)
    with pytest.raises(InputError, match=r"has NCCL 2\.29\.7 and the server .* has 2\.30\.7"):
        check_nccl(engine, None)
    check_nccl(engine, "2.29.7")
    server.info = {"version": "9.9"}
    with pytest.raises(InputError, match="does not say which"):
        check_nccl(engine, None)


def test_a_broadcast_to_vllm_without_a_gpu_is_refused_at_once(tiny):
    with pytest.raises(InputError, match="only over NCCL"):
        llm.load(tiny(), sampler="vllm", weights_via="broadcast", device="cpu")


@pytest.mark.families
@pytest.mark.parametrize(
    ("kind", "way", "family"),
    # On a CPU, vLLM has no kernels for experts. Neither engine starts a vision model without its processor.
    [("vllm", "folder", "llama")]
    + [
        ("sglang", "broadcast", f) for f, sizes in RENAMED_ARCHITECTURES.items() if "text_config" not in sizes
    ],
)
def test_a_real_engine_that_we_launch_follows_the_learner(tiny, monkeypatch, kind, way, family):
    monkeypatch.setenv(f"SPICEGYM_{kind.upper()}_COMMAND", real_command(kind))
    monkeypatch.setenv("VLLM_USE_RUST_FRONTEND", "1")
    model = llm.load(tiny(family), sampler=kind, weights_via=way, precision="fp32")
    try:
        learner = GRPO(model, learning_rate=0.01)
        with Runner(Letters, model, max_new_tokens=4) as runner:
            steps = [learner.step(runner.collect(1, 4)) for _ in range(3)]
    finally:
        model.close()
    assert model.version == 3 and all(step["logprob_gap"] < 1e-3 for step in steps)
