"""The shared-prefix passes against transformers' own forward pass on one sequence at a time."""

import random

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoModelForCausalLM

from spicegym import Outcome, llm
from spicegym.agents import GRPO, SFT, Runner
from spicegym.concurrency import gather, run_sync
from spicegym.llm.local import kv_cache, layers, scoring
from spicegym.llm.local.network import KERNELS, Kernels, Network
from spicegym.llm.local.prefix_tree import PrefixTree, partition
from spicegym.llm.local.sampler import Decoder, Draft, sample
from spicegym.model import Request, Sampling, Tokens
from support import ARCHITECTURES, Letters, save_tiny_model

SEQUENCES = st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=8).map(tuple), min_size=1, max_size=10)


def reference_logprobs(module, tokens):
    logits = module(torch.tensor([tokens.prompt + tokens.reply])).logits[0, len(tokens.prompt) - 1 : -1]
    return (logits / (tokens.temperature or 1)).log_softmax(-1)[range(len(tokens.reply)), tokens.reply]


def reference_model(folder):
    return AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager").eval()


def branching_samples():
    """Two groups with a common opening, a repeated reply, and a second turn."""
    rng = random.Random(0)

    def ids(count):
        return tuple(rng.randrange(256) for _ in range(count))

    opening = ids(7)
    pairs = [
        (prompt, ids(rng.randint(1, 12)))
        for prompt in [opening + ids(20), opening + ids(9)]
        for _ in range(4)
    ]
    pairs += [pairs[0], (pairs[1][0] + pairs[1][1] + ids(5), ids(6)), (ids(1), ids(3))]
    return [Tokens(*pair, (), 0.6 if i % 3 else 1.0, 0, "") for i, pair in enumerate(pairs)]


@given(SEQUENCES)
def test_a_tree_has_one_node_for_each_prefix_and_knows_its_ancestors(sequences):
    tree = PrefixTree(sequences)
    assert len(tree) == len({sequence[: n + 1] for sequence in sequences for n in range(len(sequence))})
    for sequence, path in zip(sequences, tree.paths, strict=True):
        assert tuple(tree.tokens[path]) == sequence
        for depth, node in enumerate(path):
            assert tree.positions[node] == depth
            assert [j for j in range(node + 1) if node < tree.ends[j]] == list(path[: depth + 1])


@given(SEQUENCES, st.integers(1, 30))
def test_a_partition_holds_each_sequence_once_within_its_budget(sequences, budget):
    parts = partition(sequences, budget)
    assert sorted(index for part in parts for index in part) == list(range(len(sequences)))
    limit = max(budget, 1.25 * max(map(len, sequences)))
    assert all(len(PrefixTree([sequences[i] for i in part])) <= limit for part in parts)


def test_a_partition_keeps_groups_whole_when_it_can():
    sequences = [(group,) * 50 + (10 + member,) * 5 for group in range(3) for member in range(4)]
    assert partition(sequences, 130) == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9, 10, 11]]


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_logprobs_and_gradients_equal_the_plain_computation(tiny, architecture, monkeypatch):
    monkeypatch.setitem(KERNELS, "cpu", Kernels(8, 16, 3.0, 999))
    monkeypatch.setattr(scoring, "LOGITS_AT_ONCE", 260 * 7)
    network, plain = (
        llm.load(tiny(architecture), precision="fp32").network,
        reference_model(tiny(architecture)),
    )
    assert network.shares_prefixes == (architecture not in ("bloom", "lfm2"))
    samples = branching_samples()
    ours = torch.cat(scoring.score(network, samples))
    theirs = torch.cat([reference_logprobs(plain, sample) for sample in samples])
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)
    weights = torch.linspace(-1, 2, len(ours))
    (ours @ weights).backward()
    (theirs @ weights).backward()
    for name, parameter in plain.named_parameters():
        torch.testing.assert_close(
            network.module.get_parameter(name).grad, parameter.grad, atol=1e-3, rtol=1e-3
        )


@pytest.mark.parametrize("architecture", ["llama", "mistral"])
def test_bf16_agrees_with_fp32_up_to_rounding(tiny, architecture):
    rounded, exact = (llm.load(tiny(architecture), precision=p).network for p in ("bf16", "fp32"))
    assert rounded.shares_prefixes
    ours, theirs = (torch.cat(scoring.score(network, branching_samples())) for network in (rounded, exact))
    assert (ours - theirs).abs().mean() < 0.03


def test_untrained_control_tokens_do_not_cost_a_model_its_sharing(tmp_path):
    module = llm.load(
        save_tiny_model(tmp_path, tie_word_embeddings=False), share_prefixes=False
    ).network.module
    module.resize_token_embeddings(1024, mean_resizing=False)
    module.get_input_embeddings().weight.data[:17] = torch.nan
    assert Network(module).shares_prefixes


@pytest.mark.parametrize("tied", [True, False])
def test_bf16_gradients_added_in_place_agree_with_fp32(tmp_path, monkeypatch, tied):
    monkeypatch.setattr(layers, "_GRADIENTS_AT_ONCE", 500)
    folder, totals = save_tiny_model(tmp_path, tie_word_embeddings=tied), []
    for precision in ("bf16", "fp32"):
        model = llm.load(folder, precision=precision)
        GRPO(model)  # It sets the gradients aside.
        for _ in range(2):
            torch.cat(scoring.score(model.network, branching_samples())).sum().backward()
        totals.append({name: master.grad for name, master in model.weights.tensors.items()})
    for name, exact in totals[1].items():
        assert (totals[0][name] - exact).norm() < 0.1 * exact.norm(), name


def test_a_nearly_certain_token_keeps_its_small_gradient_in_bf16():
    logits = torch.tensor([[8.0, 0.0, 0.0]], dtype=torch.bfloat16, requires_grad=True)
    exact, first = logits.detach().double().requires_grad_(), torch.tensor([0, 0])
    scoring._ChosenLogprobs.apply(logits * 1, torch.ones(1), first, first).sum().backward()
    (2 * exact.log_softmax(-1)[0, 0]).backward()
    torch.testing.assert_close(logits.grad.double(), exact.grad, rtol=0.01, atol=0)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_the_sampler_reports_the_models_own_logprobs_at_any_temperature(tiny, architecture):
    model, plain = llm.load(tiny(architecture), precision="fp32"), reference_model(tiny(architecture))
    prompts = ["A long shared prompt"] * 11 + ["A long way", "B", "Another one", "Another one"]
    requests = [
        Request([{"role": "user", "content": prompt}], Sampling(3 + 2 * i, (0, 0.6, 1)[i % 3]), seed=i)
        for i, prompt in enumerate(prompts)
    ]
    replies = run_sync(gather(map(model.reply, requests)))
    for reply in replies:
        expected = reference_logprobs(plain, reply.tokens).detach()
        torch.testing.assert_close(torch.tensor(reply.tokens.logprobs), expected, atol=1e-4, rtol=1e-4)
    assert len({reply.tokens.reply[:3] for reply in replies[:11]}) > 5
    assert run_sync(model.reply(requests[4])).tokens.reply == replies[4].tokens.reply


@pytest.mark.parametrize("architecture", ["llama", "mistral", "gemma3_text", "gpt2"])
@pytest.mark.parametrize("room", [10**6, 900])
def test_steps_of_a_fixed_shape_draw_the_same_and_seldom_change_it(tiny, architecture, room, monkeypatch):
    """As a GPU replays them: rows that have ended stay in the pass, and unused slots are read."""
    model, steps = llm.load(tiny(architecture), precision="fp32", device="cpu"), []
    model.kv_budget.tokens = room
    prompts = ["A long shared prompt"] * 11 + ["A long way", "B", "Another one", "Another one"]
    requests = [
        Request([{"role": "user", "content": prompt}], Sampling(3 + 9 * (i * 7 % 15), i % 2), seed=i)
        for i, prompt in enumerate(prompts)
    ]
    expected = run_sync(gather(map(model.reply, requests)))
    decoder = model.sampler._decoder
    monkeypatch.setattr(decoder, "replays", True)
    monkeypatch.setattr(decoder, "hidden", lambda step: steps.append(step) or step.run(model.network))
    for reply, wanted in zip(run_sync(gather(map(model.reply, requests))), expected, strict=True):
        assert reply.tokens.reply == wanted.tokens.reply
        assert reply.tokens.logprobs == pytest.approx(wanted.tokens.logprobs, abs=1e-4)
    assert len(set(steps)) < len(steps) / 10


@pytest.mark.parametrize("shape", [(576, 1536), (64, 8192), (8192, 3)])
def test_dithering_keeps_published_weights_and_on_average_their_small_updates(shape):
    published = (0.25 + torch.rand(shape, generator=torch.manual_seed(0)) / 5).bfloat16().float()
    published[::2] *= -1
    assert torch.equal(layers.dithered_to_fp16(published), published)
    trained, spacing = published + 2e-5, 2**-12
    dithered = layers.dithered_to_fp16(trained)
    assert torch.equal(trained.half().float(), published) and torch.equal(dithered.half().float(), dithered)
    assert (dithered - trained).abs().max() < spacing
    assert (dithered - published).mean().item() == pytest.approx(2e-5, rel=0.02)


@pytest.mark.skipif(not torch.cpu.get_capabilities().get("avx2"), reason="Only x86 has the kernel")
@pytest.mark.parametrize("architecture", ["llama", "gemma3_text"])
def test_the_loss_corrects_for_a_sampler_whose_weights_are_rounded(tiny, architecture, monkeypatch):
    monkeypatch.setattr("spicegym.llm.local.model.choose_precision", lambda *_: "fp32")
    monkeypatch.setattr(layers, "_PACKED_AT_ONCE", 3000)
    assert llm.load(tiny(architecture), precision="fp32", device="cpu").sampler.is_exact
    model = llm.load(tiny(architecture), device="cpu")
    (group,) = Runner(Letters, model, max_new_tokens=8).collect(1, 4)
    drawn = [tokens for episode in group for tokens in episode.samples]
    gaps = torch.cat([scoring.score_plainly(model.network, t) - torch.tensor(t.logprobs) for t in drawn])
    assert 1e-5 < gaps.abs().max() < 0.05

    def unit_loss(logprobs, old_logprobs, advantage):
        return 1 + 0 * logprobs

    learner = GRPO(model, advantage=lambda rewards: [1] * 4, loss=unit_loss, length_scale=1)
    loss = learner.step([group])["loss"]
    assert 4 * loss - len(gaps) == pytest.approx(gaps.expm1().sum().item(), rel=0.1)


def test_tokens_are_drawn_in_proportion_to_their_probability(tiny):
    model = llm.load(tiny(), precision="fp32")
    model.sampling = Sampling(max_new_tokens=1, temperature=0.4)
    drawn = [reply.tokens for reply in run_sync(gather(model.ask("x", seed) for seed in range(2000)))]
    likeliest = max(drawn, key=lambda tokens: tokens.logprobs)
    share = sum(tokens.reply == likeliest.reply for tokens in drawn) / len(drawn)
    assert share == pytest.approx(torch.tensor(likeliest.logprobs[0]).exp().item(), abs=0.03)


def test_logit_memory_follows_the_chunk_size_with_a_large_vocabulary(tmp_path, monkeypatch):
    network = llm.load(save_tiny_model(tmp_path, vocab_size=150_000), precision="fp32").network
    monkeypatch.setattr(scoring, "LOGITS_AT_ONCE", 150_000 * 8)
    computed, kept = [], []
    network.module.lm_head.register_forward_hook(lambda _, __, logits: computed.append(len(logits)))
    with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t.shape) or t, lambda t: t):
        logprobs = scoring.score(network, branching_samples())
    torch.cat(logprobs).sum().backward()
    assert len(computed) > 4 and max(computed) == 8
    assert kept and not any(150_000 in shape for shape in kept)


@pytest.mark.parametrize("architecture", ["llama", "mistral", "gemma3_text"])
def test_later_turns_are_sampled_without_reading_earlier_ones_again(tiny, architecture, monkeypatch):
    class Talk(Letters):
        def respond(self, action):
            return Outcome(0, "More. " * (1 + len(action) % 3), done=False)

    model, widths = llm.load(tiny(architecture), precision="fp32"), []
    hidden = model.network.hidden
    monkeypatch.setattr(
        model.network, "hidden", lambda ids, *rest: widths.append(len(ids)) or hidden(ids, *rest)
    )
    runner = Runner(Talk, model, env_args={"max_turns": 6}, max_new_tokens=4)
    for _ in range(2):
        widths.clear()
        groups = runner.collect(2, 3)
        turns = [turn.tokens for group in groups for episode in group for turn in episode.turns]
        assert sum(widths) < 1.5 * len(PrefixTree([tokens.prompt + tokens.reply for tokens in turns]))
        for tokens in turns:
            assert scoring.score_plainly(model.network, tokens).tolist() == pytest.approx(
                tokens.logprobs, abs=1e-4
            )
        SFT(model, learning_rate=0.01).step(groups)


@pytest.mark.parametrize(("batches_held", "most_read_again"), [(8, 0), (3.5, 0.6), (0.5, 1)])
def test_more_conversations_than_fit_still_reuse_their_earlier_turns(
    tiny, monkeypatch, batches_held, most_read_again
):
    monkeypatch.setattr(kv_cache, "_MAX_IDLE_BYTES", 0)
    network, rng, widths = llm.load(tiny(), precision="fp32").network, random.Random(0), []
    hidden = network.hidden
    monkeypatch.setattr(network, "hidden", lambda ids, *rest: widths.append(len(ids)) or hidden(ids, *rest))
    # Four batches of 128, in which each turn adds one token.
    conversations = [tuple(rng.choices(range(200), k=34)) for _ in range(512)]
    budget = kv_cache.KVBudget(int(4 * batches_held * 128 * 34))
    turns = kv_cache.EarlierTurns(budget)

    def take_turn(length, turns):
        drafts = [Draft(own[:length], 0, 0, 1, lambda _: False, own[: length - 1]) for own in conversations]
        for _ in sample(Decoder(network), drafts, turns, budget):
            assert turns.tokens <= budget.for_earlier_turns
        return [draft.logprobs[0] for draft in drafts]

    take_turn(31, turns)
    widths.clear()
    *_, last = (take_turn(length, turns) for length in (32, 33, 34))
    assert sum(widths) <= 3 * 512 * (1 + 33 * most_read_again)
    assert last == pytest.approx(take_turn(34, kv_cache.EarlierTurns(budget)), abs=1e-4)
    turns.expect([])
    assert turns.tokens == 0


def test_gradient_checkpointing_changes_no_gradient_and_keeps_fewer_tensors(tiny):
    found = []
    for recompute in (False, True):
        network, kept = llm.load(tiny(), precision="fp32", gradient_checkpointing=recompute).network, []
        samples = [Tokens((1, 2, 3), reply, (), 1.0, 0, "") for reply in ((4, 5), (6, 7, 8))]
        with torch.autograd.graph.saved_tensors_hooks(lambda t, kept=kept: kept.append(t) or t, lambda t: t):
            loss = torch.cat(scoring.score(network, samples)).sum()
        found.append((torch.autograd.grad(loss, list(network.module.parameters())), len(kept)))
    torch.testing.assert_close(found[0][0], found[1][0])
    assert found[1][1] < found[0][1] / 3


def test_on_a_cpu_only_a_large_pass_recomputes_its_first_layers(tiny, monkeypatch):
    samples = [Tokens((1, 2, 3), (4, 5), (), 1.0, 0, "")]
    config, found = llm.load(tiny()).network.config, []
    for layers_kept in (config.num_hidden_layers, 1):
        monkeypatch.setattr(layers, "_KEPT_ON_CPU", {torch.float32: 4 * config.hidden_size * layers_kept})
        network, runs = llm.load(tiny(), precision="fp32", device="cpu").network, []
        for index, layer in enumerate(network.module.model.layers):
            layer.mlp.register_forward_pre_hook(lambda *_, index=index, runs=runs: runs.append(index))
        loss = torch.cat(scoring.score(network, samples)).sum()
        found.append(torch.autograd.grad(loss, list(network.module.parameters())))
        assert sorted(runs[config.num_hidden_layers :]) == list(range(config.num_hidden_layers - layers_kept))
    torch.testing.assert_close(*found)
