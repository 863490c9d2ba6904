"""The pool of experts, and the images that it learns from."""

import asyncio
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from transformers import AutoModelForCausalLM

from spicegym import Episode, InputError, Turn
from spicegym.agents.pretraining import RoutedModel, images
from spicegym.agents.pretraining.routed_model import ExpertSFT
from spicegym.llm import load
from spicegym.llm.local.experts import ROUTER_GAIN, ExpertPool
from spicegym.llm.local.loading import open_module
from spicegym.model import Request, Sampling


class OneLayer(torch.nn.Module):
    device = torch.device("cpu")

    def __init__(self, width):
        super().__init__()
        self.layer = torch.nn.Linear(width, width, bias=False)
        torch.nn.init.zeros_(self.layer.weight)

    def get_output_embeddings(self):
        return None


def add(pool, features, method="igsp", rank=2):
    pool.add_task(f"task {len(pool.tasks)}", features, method, rank=rank, candidates=2, seed=len(pool.tasks))


def shares(pool, module, task, inputs):
    with pool.using(task), pool.watching() as use:
        return module.layer(inputs), use


def test_routing_the_penalty_and_pruning_have_the_worked_values():
    module, inputs = OneLayer(2), torch.ones(3, 2)
    pool = ExpertPool(module)
    add(pool, inputs, rank=1)
    add(pool, inputs, rank=1)
    pool.tensors["layer:router:1"][:, -1] = torch.tensor([2, 1, 1, -2]) / ROUTER_GAIN
    pool.tensors["layer:down:1"] = torch.tensor([[[1.0, 0]], [[0, 1]]])
    pool.tensors["layer:up:1"] = torch.tensor([[[2.0, 0]], [[0, 1]]])
    output, use = shares(pool, module, 1, inputs)
    assert use["layer"].tolist() == pytest.approx([0.5701, 0.2097, 0.2097, 0.0104], abs=1e-4)
    assert output[0].tolist() == pytest.approx([2 * 0.2097, 0.0104], abs=1e-4)
    assert 0.1 * pool.penalty(1, use).item() == pytest.approx(0.0849, abs=1e-4)
    pool.prune(1, use, 0.1)
    assert shares(pool, module, 1, inputs)[1]["layer"].tolist() == pytest.approx(
        [0.5761, 0.2119, 0.2119], abs=1e-4
    )
    assert pool.counts() == {"experts": 3, "expert parameters": 12, "router parameters": 6 + 9}


def test_a_loaded_pool_gives_the_optimiser_its_tensors_in_the_same_order(tmp_path):
    pool, loaded = ExpertPool(OneLayer(2)), ExpertPool(OneLayer(2))
    add(pool, torch.ones(1, 2))
    pool.write(pool.state(), tmp_path)
    loaded.read(tmp_path)
    assert list(pool.unfreeze(0, routers=True)) == list(loaded.unfreeze(0, routers=True))


def test_a_first_task_keeps_an_expert_however_high_the_bar():
    module = OneLayer(2)
    pool = ExpertPool(module)
    add(pool, torch.ones(1, 2))
    wanted = pool.tensors["layer:down:0"][1:]
    pool.prune(0, {"layer": torch.tensor([0.4, 0.6])}, 0.9)
    assert pool.tensors["layer:down:0"].equal(wanted) and pool.counts()["router parameters"] == 0


def test_a_rule_that_comes_again_on_other_inputs_reuses_its_expert():
    torch.manual_seed(0)
    module, maps = OneLayer(16), [torch.randn(16, 2) @ torch.randn(2, 16) for _ in range(2)]
    pool, new, errors = ExpertPool(module), [], []
    for task, (rule, shift) in enumerate([(0, 0), (1, 0), (0, 0.5), (1, 0.5)]):
        inputs = torch.randn(128, 16) + shift
        wanted = inputs @ (2 * maps[rule] / maps[rule].norm())
        add(pool, inputs)
        for expands in (True, False):
            tensors = pool.unfreeze(task, routers=expands)
            optimizer = torch.optim.Adam(tensors.values(), lr=0.04) if tensors else None
            for _ in range(60 if tensors else 0):
                output, use = shares(pool, module, task, inputs)
                loss = (output - wanted).square().mean() / wanted.square().mean()
                optimizer.zero_grad()
                (loss + (0.1 * pool.penalty(task, use) if expands else 0)).backward()
                optimizer.step()
            if expands:
                pool.prune(task, use, 0.1)
        new.append(len(pool.tensors[f"layer:down:{task}"]))
        errors.append(
            (shares(pool, module, task, inputs)[0] - wanted).square().mean() / wanted.square().mean()
        )
    assert min(new[:2]) > 0 and new[2:] == [0, 0] and max(errors) < 0.02


def test_an_input_goes_to_the_nearest_task_or_to_none_if_it_is_far_from_all():
    pool, noise = (
        ExpertPool(OneLayer(3)),
        0.05 * torch.randn(100, 3, generator=torch.Generator().manual_seed(0)),
    )
    for centre in torch.eye(3)[:2]:
        add(pool, centre + noise)
    assert [pool.nearest(7 * feature) for feature in torch.eye(3)] == [0, 1, None]
    assert sum(pool.nearest(feature) == 0 for feature in torch.eye(3)[0] + noise) == 99


def routed(folder, **settings):
    """A model with two tasks whose experts are random."""
    model = RoutedModel(folder, precision="fp32", **settings)
    for prompt in ("aaaa", "zzzz"):
        add(model.pool, model.feature(prompt)[None])
    torch.manual_seed(0)
    for name, tensor in model.pool.tensors.items():
        if not name.startswith("centre"):
            tensor.normal_(std=0.3)
    return model


def replies(model, *prompts):
    """Each greedy reply's log-probability, which tells apart models that choose the same tokens."""

    async def all_at_once():
        requests = (Request([{"role": "user", "content": text}], Sampling(5, 0.0), 0) for text in prompts)
        return await asyncio.gather(*map(model.reply, requests))

    return [sum(reply.tokens.logprobs) for reply in asyncio.run(all_at_once())]


@pytest.mark.parametrize("architecture", ["gpt2", "bloom"])
def test_conversations_of_several_tasks_get_their_own_experts_together_and_once_saved(
    tiny, tmp_path, architecture
):
    model, prompts = routed(tiny(architecture)), ("aaaa", "zzzz", "Neither!")
    together = replies(model, *prompts)
    model.save(tmp_path)
    assert replies(RoutedModel(tmp_path, precision="fp32"), *prompts) == pytest.approx(together)
    given = [replies(RoutedModel(tmp_path, task, precision="fp32"), *prompts) for task in (0, "task 1")]
    bare = replies(load(tiny(architecture), precision="fp32"), *prompts)
    assert together == pytest.approx([given[0][0], given[1][1], bare[2]], abs=1e-3)
    assert np.diff(sorted([given[0][0], given[1][0], bare[0]])).min() > 0.01


def test_experts_are_never_dropped_or_misread_in_silence(tiny, tmp_path):
    routed(tiny()).save(tmp_path / "llama")
    with pytest.raises(InputError, match="holds routed experts"):
        open_module(str(tmp_path / "llama"), "fp32")
    with pytest.raises(OSError, match=r"model\.safetensors"):
        AutoModelForCausalLM.from_pretrained(tmp_path / "llama")
    beside = shutil.copytree(tiny(), tmp_path / "as released")
    shutil.copy(tmp_path / "llama" / "experts.safetensors", beside)
    assert replies(RoutedModel(beside), "aaaa") == replies(RoutedModel(tmp_path / "llama"), "aaaa")
    other = shutil.copytree(tiny("gpt2"), tmp_path / "gpt2")
    shutil.copy(tmp_path / "llama" / "experts.safetensors", other)
    with pytest.raises(InputError, match="do not fit"):
        RoutedModel(other)
    (other / "experts.safetensors").write_bytes(b"half")
    with pytest.raises(InputError, match="damaged"):
        RoutedModel(other)


def test_the_penalty_reaches_the_gradient_and_recomputing_layers_changes_nothing(tiny):
    def step(penalty, **settings):
        model = routed(tiny(), **settings)
        model.pool.unfreeze(1, routers=True)
        return ExpertSFT(model, 1, penalty).step([[Episode(turns=[Turn("zzzz", "abc", 1.0)])]])

    plain, penalised = step(0), step(0.1)
    assert penalised["loss"] == pytest.approx(plain["loss"] + penalised["penalty"])
    assert penalised["penalty"] > 0 and penalised["grad_norm"] != pytest.approx(plain["grad_norm"])
    assert step(0.1, gradient_checkpointing=True) == pytest.approx(penalised)


def save_images(folder, labels=("cat", "dog"), count=5, start=0):
    for place, label in enumerate(labels):
        (folder / label).mkdir(parents=True)
        for number in range(start, start + count):
            Image.new("RGB", (6, 4), (place, number, 0)).save(folder / label / f"{number}.PNG")


def test_a_folder_holds_out_a_fifth_of_each_class_and_no_copy_of_it_is_trained_on(tmp_path, caplog):
    save_images(tmp_path)
    clean = images.folder_task(str(tmp_path))
    assert sorted(example.label for example in clean.test) == ["cat", "dog"] and len(clean.train) == 8
    for path in list(tmp_path.glob("cat/*")):
        Image.open(path).save(path.with_name(f"copy of {path.stem}.bmp"))
    for name in ("Thumbs.db", "._0.png", ".DS_Store"):
        (tmp_path / "dog" / name).write_text("not an image")
    messy = images.folder_task(str(tmp_path))
    assert [e.open() for e in messy.train + messy.test] == [e.open() for e in clean.train + clean.test]
    assert messy.fingerprint == clean.fingerprint and "6 files" in caplog.text


def test_a_folder_may_name_its_own_sides(tmp_path):
    save_images(tmp_path / "Train", count=3)
    save_images(tmp_path / "val", count=3, start=2)
    task = images.folder_task(str(tmp_path))
    assert (len(task.train), len(task.test), task.classes) == (6, 4, ["cat", "dog"])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda at: (at / "cat/0.PNG").write_bytes(b"\x89PNG"), r"0\.PNG cannot be read"),
        (lambda at: shutil.copy(at / "cat/0.PNG", at / "dog/9.png"), "one image in two classes"),
        (lambda at: shutil.rmtree(at / "dog"), "two or more class folders"),
    ],
)
def test_a_faulty_folder_is_refused_with_the_cause(tmp_path, spoil, message):
    save_images(tmp_path)
    spoil(tmp_path)
    with pytest.raises(InputError, match=message):
        images.folder_task(str(tmp_path))


def test_an_image_reads_as_a_viewer_shows_it_however_it_was_saved(tmp_path):
    grey = np.array([[0, 128, 255], [255, 255, 0]], dtype=np.uint8)
    shown, turned = Image.fromarray(grey), Image.Exif()
    turned[0x0112] = 6
    shown.rotate(90, expand=True).save(tmp_path / "turned.png", exif=turned)
    shown.convert("P").save(tmp_path / "palette.gif")
    shown.convert("CMYK").save(tmp_path / "print.tif")
    Image.fromarray(grey.astype(np.uint16) * 257).save(tmp_path / "deep.png")
    Image.merge("LA", [Image.new("L", (3, 2)), Image.fromarray(255 - grey)]).save(tmp_path / "clear.png")
    for path in tmp_path.iterdir():
        assert images.open_image(str(path)).tobytes() == shown.convert("RGB").tobytes(), path.name
