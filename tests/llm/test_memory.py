"""Memory grows linearly, keeps to its plan, and running out of it changes no result."""

import re
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from experiments import memory as measured
from experiments.random_models import SHAPES, added_peak, as_episodes, estimated_peak, random_group
from spicegym import InfrastructureError, InputError, llm
from spicegym.agents import DPO, GRPO, Runner
from spicegym.llm.local import network, scoring
from spicegym.llm.local.memory import GB
from spicegym.llm.local.network import KERNELS, Kernels, TreeLayout
from spicegym.llm.local.prefix_tree import PrefixTree
from spicegym.llm.local.serving import OnServers
from spicegym.llm.remote import launching
from spicegym.model import Sampling
from spicegym.recipes import PRESETS, train
from support import Letters, same_tensors

CPU = torch.device("cpu")
SEQUENCES = st.lists(st.lists(st.integers(0, 1), min_size=1, max_size=12).map(tuple), min_size=1, max_size=6)
PAIRS = [pair for seed in range(3) for pair in random_group(10, [12, 9, 15, 7], seed)]
PROMPTS = [f"Task {task}" + "?" * task for task in range(6) for _ in range(1 + task % 4)]


def heads(*lengths, **options):
    generator = torch.Generator().manual_seed(0)
    sizes = zip((4, 2, 2), lengths, strict=True)
    return [torch.randn(*size, 8, generator=generator).to(**options).requires_grad_() for size in sizes]


def run_out_of_memory():
    torch.empty(2**50, dtype=torch.uint8)


@given(SEQUENCES, st.sampled_from([None, 3, 9]), st.integers(0, 6), st.sampled_from([0, 99]), st.data())
def test_any_mix_of_kernels_attends_as_the_dense_mask_does(sequences, window, shortest_causal, held, data):
    tree = PrefixTree(sequences)
    every = np.arange(len(tree))
    asking = np.setdiff1d(
        every, list(data.draw(st.sets(st.integers(0, len(tree) - 1), max_size=len(tree) // 2)))
    )
    query, key, value = inputs = heads(len(asking), len(tree), len(tree), dtype=torch.float64)
    with (
        mock.patch.dict(KERNELS, cpu=Kernels(3, shortest_causal, 2, data.draw(st.sampled_from([0, 16, 99])))),
        mock.patch.object(network, "KEYS_HELD", held),
    ):
        ours = TreeLayout(tree, CPU, asking).attend(0, query, key, value, 0.3, window)
    visible = (every <= asking[:, None]) & (asking[:, None] < tree.ends)
    visible &= tree.positions[asking, None] - tree.positions < (window or 99)
    scores = (0.3 * query @ key.repeat_interleave(2, 0).mT).masked_fill(torch.tensor(~visible), -torch.inf)
    dense = (scores.softmax(-1) @ value.repeat_interleave(2, 0)).transpose(0, 1)
    torch.testing.assert_close(ours, dense)
    torch.testing.assert_close(*(torch.autograd.grad(each.square().sum(), inputs) for each in (ours, dense)))


@pytest.mark.parametrize("shortest_causal", [0, np.inf])
def test_attention_takes_memory_in_proportion_to_the_tokens(tiny, monkeypatch, shortest_causal):
    monkeypatch.setitem(KERNELS, "cpu", Kernels(64, shortest_causal, 1.6))
    monkeypatch.setattr(network, "KEYS_HELD", 64)

    def peak(tokens):
        layout, inputs = TreeLayout(PrefixTree([(0,) * tokens]), CPU), heads(*[tokens] * 3, device=CPU)
        return added_peak(CPU, lambda: layout.attend(0, *inputs, None, None).sum().backward())

    assert peak(2048) < 4.2 * peak(512)


def test_on_another_device_both_kernels_find_their_tensors_there(monkeypatch):
    monkeypatch.setitem(KERNELS, "meta", KERNELS["cuda"])
    tree = PrefixTree([prompt + reply for prompt, reply in random_group(300, [900, 800, 5, 5])])
    layout, inputs = TreeLayout(tree, torch.device("meta")), heads(*[len(tree)] * 3, device="meta")
    layout.attend(0, *inputs, None, None).sum().backward()
    assert {piece.sequences > 0 for piece in layout._pieces[None]} == {True, False}
    assert all(each.grad.is_meta and each.grad.shape == each.shape for each in inputs)


@pytest.mark.parametrize(("prompt", "reply"), [(896, 128), (64, 960)])
def test_a_gpu_attends_to_many_branches_in_one_call(monkeypatch, prompt, reply):
    monkeypatch.setitem(KERNELS, "meta", KERNELS["cuda"])
    groups = (random_group(prompt, [reply] * 8, seed) for seed in range(16))
    tree = PrefixTree([sum(pair, ()) for group in groups for pair in group])
    layout, inputs = TreeLayout(tree, torch.device("meta")), heads(*[len(tree)] * 3, device="meta")
    with mock.patch.object(network, "_kernel", wraps=network._kernel) as kernel:
        layout.attend(0, *inputs, None, None)
    assert [call.args[0].shape[::2] for call in kernel.call_args_list] == [(16, 1024)] * 8


@pytest.mark.parametrize("architecture", ["bloom", "lfm2"])
def test_the_plain_pass_makes_no_full_logits_either(tiny, architecture, monkeypatch):
    monkeypatch.setattr(scoring, "LOGITS_AT_ONCE", 260 * 4)
    model, sizes = llm.load(tiny(architecture), precision="fp32"), []
    (sample,) = as_episodes(model, PAIRS)[0].samples
    expected = scoring.score_plainly(model.network, sample)
    model.network.module.lm_head.register_forward_hook(lambda _, __, logits: sizes.append(logits.numel()))
    torch.testing.assert_close(scoring.score(model.network, [sample])[0], expected)
    assert max(sizes) == 260 * 4


def replies(model, temperature=1.0):
    model.sampling = Sampling(max_new_tokens=120, temperature=temperature)
    drawn, peak = measured.sample_watching_the_cache(model, PROMPTS)
    return [tokens.reply for tokens in drawn], [p for tokens in drawn for p in tokens.logprobs], peak


@pytest.mark.parametrize(
    ("architecture", "temperature", "size"), [("llama", 0, 1.6e-4), ("gemma3_text", 1, 2.8e-4)]
)
def test_the_sampler_keeps_to_its_budget_and_draws_the_same(tiny, architecture, temperature, size):
    free, held = (
        replies(llm.load(tiny(architecture), precision="fp32", kv_cache_gb=budget), temperature)
        for budget in (None, size)
    )
    assert held[0] == free[0] and held[1] == pytest.approx(free[1], abs=1e-4)
    assert held[2] <= size * GB < free[2]


@pytest.mark.parametrize("architecture", ["llama", "lfm2"])
def test_episodes_of_several_turns_are_the_same_on_a_small_budget(tiny, architecture):
    def play(tokens):
        model = llm.load(tiny(architecture), precision="fp32")
        model.kv_budget.tokens = tokens
        groups = Runner(Letters, model, max_new_tokens=5).collect(3, 3)
        assert model.sampler._turns.tokens <= tokens // 4
        return [tokens.reply for group in groups for episode in group for tokens in episode.samples]

    assert play(900) == play(10**6)


def test_a_reply_that_cannot_fit_a_given_budget_is_refused(tiny):
    with pytest.raises(InputError, match="times kv_cache_gb"):
        replies(llm.load(tiny(), kv_cache_gb=1e-5))


def test_sampling_goes_on_after_memory_runs_out(tiny, caplog):
    model, calls = llm.load(tiny(), precision="fp32"), iter(range(9999))
    expected = replies(model)[0]
    layer = model.network.module.model.layers[1]
    layer.register_forward_pre_hook(lambda *_: run_out_of_memory() if next(calls) == 100 else None)
    assert replies(model)[0] == expected and "Memory ran out" in caplog.text
    layer.register_forward_pre_hook(lambda *_: run_out_of_memory())
    with pytest.raises(InfrastructureError, match="one reply alone"):
        replies(model)


def step(folder, kind=GRPO, failures=(), precision="fp32", **settings):
    """Memory runs out late in the backward passes with these numbers."""
    model, passes = llm.load(folder, precision=precision, **settings), iter(range(99))
    clipping = {"updates_per_step": 2, "learning_rate": 0.01} if kind is GRPO else {}
    learner = kind(model, micro_batch_tokens=110, **clipping)
    weight = model.network.module.model.layers[0].input_layernorm.weight
    weight.register_hook(lambda _: run_out_of_memory() if next(passes) in failures else None)
    metrics = learner.step([as_episodes(model, PAIRS[start : start + 4]) for start in (0, 4, 8)])
    return metrics, learner


@pytest.mark.parametrize(("kind", "precision"), [(GRPO, "fp32"), (DPO, "fp32"), (DPO, "bf16")])
def test_a_step_that_runs_out_of_memory_ends_as_one_that_does_not(tiny, kind, precision, caplog):
    (expected, usual), (found, learner) = (step(tiny(), kind, each, precision) for each in ((), (1, 3)))
    assert caplog.text.count("begins again") == 2
    assert expected.get("clip_share", 1) > 0
    rounding = 1e-3 if precision == "fp32" else 0.05
    if kind is DPO:  # Its margins start at 0, so their signs are rounding.
        del found["pairs_in_order"], expected["pairs_in_order"]
    assert found == pytest.approx(expected, rel=rounding, abs=1e-6)
    ours, theirs = (each.optimizer_state()["exp_avg/model.norm.weight"] for each in (learner, usual))
    assert (ours - theirs).norm() < rounding * theirs.norm()


def test_savings_are_taken_up_in_order_before_a_step_gives_up(tiny, caplog):
    with pytest.raises(InfrastructureError, match="smallest pass"):
        step(tiny(), failures=range(99))
    assert re.fullmatch("(in )+with ", "".join(re.findall(r"begins again, (\w+ )", caplog.text)))


def test_offloading_changes_no_weight(tiny):
    usual, offloaded = (step(tiny(), offload=offload)[1] for offload in (False, True))
    assert same_tensors(usual.model.weights.state(), offloaded.model.weights.state())
    assert same_tensors(usual.optimizer_state(), offloaded.optimizer_state())


def test_a_pass_is_made_to_fit_the_memory_that_is_given(tiny):
    pairs = random_group(16, [600, 600])
    free, tight = (measured.step_peak(tiny(), pairs, memory_gb=size) for size in (None, 0.016))
    assert tight[1] < free[1] and all(held + added < estimate for held, added, estimate in (free, tight))
    assert llm.load(tiny()).memory.pass_tokens == 1024 > llm.load(tiny(), memory_gb=0.005).memory.pass_tokens


def test_a_run_that_cannot_fit_says_what_would_before_it_reads_a_weight(tmp_path):
    SHAPES["Qwen/Qwen3-1.7B"].save_pretrained(tmp_path / "model")
    run = {
        "env": Letters,
        "model": tmp_path / "model",
        "out": tmp_path / "run",
        "memory_gb": 16,
        "device": "cpu",
    }
    with pytest.raises(
        InputError, match=r"needs about 3\d.* GB.* has 16 GB. It would fit with lora_rank=16\."
    ):
        train("grpo", **run)
    with pytest.raises(InputError, match="Cannot open the model"):
        train("grpo", lora_rank=16, **run)


@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset_fits_the_cards_that_it_names(preset):
    plan = measured.plan_of_preset(preset)
    assert f"{plan.capacity / GB:.0f} GB GPU" in PRESETS[preset].read_text("utf-8").splitlines()[0]
    assert plan.fits and plan.pass_tokens >= 8192
    assert estimated_peak(plan, plan.pass_tokens) <= 0.9 * plan.capacity


def test_on_a_gpu_savings_come_in_as_the_card_shrinks():
    plans = [replace(measured.plan_of_preset("spice-paper"), capacity=size * GB) for size in (141, 80, 40)]
    assert [(plan.offloads, plan.fits) for plan in plans] == [(False, True), (True, True), (True, False)]
    with pytest.raises(InputError, match="lora_rank=16, or with FSDP on 2 such GPUs"):
        plans[-1].refuse_unless_fits("it")


def test_a_server_on_the_learners_gpu_is_started_with_its_planned_share(monkeypatch):
    plan = measured.plan_of_preset("grpo-1gpu")
    assert 14 * plan.shape.parameters + plan.server_bytes < 0.9 * plan.capacity
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (70 * GB, 80 * GB))
    sampler = mock.Mock(_memory=plan)
    for kind, flag, whole in (
        ("sglang", "--mem-fraction-static", 70),
        ("vllm", "--gpu-memory-utilization", 80),
    ):
        served = launching.Served("m", "bfloat16", OnServers._share_of_gpu(sampler, kind))
        flags, _ = launching._LAUNCHERS[kind].options(served, plan.settings, "key")
        assert float(flags[flags.index(flag) + 1]) * whole * GB == pytest.approx(plan.server_bytes, rel=0.01)
