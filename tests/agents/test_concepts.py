"""CoCoMix's pieces."""

import math

import pytest
import torch
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM

from spicegym import InputError
from spicegym.agents.pretraining import ConceptModel
from spicegym.agents.pretraining.cocomix import (
    Autoencoder,
    attribution,
    concept_labels,
    concept_loss,
    distillation,
    load_autoencoder,
    pick_concepts,
    teacher_states,
)
from spicegym.agents.pretraining.descent import Descent, cosine_rate
from spicegym.agents.pretraining.text import Text
from spicegym.corpus import Passage
from spicegym.llm.local.concept_model import ConceptConfig, ConceptLayer
from spicegym.llm.local.loading import open_module, open_tokenizer

IDS = torch.randint(40, (2, 9), generator=torch.Generator().manual_seed(0))


def concept_model(**changes):
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 3, "num_attention_heads": 2}
    config = ConceptConfig(vocab_size=40, concepts=12, active_concepts=3, initializer_range=0.3, **sizes)
    torch.manual_seed(0)
    return AutoModelForCausalLM.from_config(config, **changes).eval()


@pytest.fixture
def text(tiny):
    passages = [Passage("a short one", "x"), Passage("café <|eos|> is a longer passage", "y")]
    return Text(passages, open_tokenizer(tiny()), torch.device("cpu"), budget=1000)


def test_concepts_are_picked_by_signed_attribution_and_not_by_size():
    strengths, places = torch.tensor([2, 0, 1, 0.5]), torch.arange(4)
    directions = torch.tensor([[1.0, 0], [0, 1], [-1, 1], [1, 1]]).T
    scores = attribution(strengths, places, torch.tensor([0.3, -0.1]), directions)
    assert scores.tolist() == pytest.approx([0.6, 0, -0.4, 0.1])
    assert pick_concepts(scores, places, 2).tolist() == [0, 3]
    assert pick_concepts(scores, places, 2, absolute=True).tolist() == [0, 2]


def test_the_concept_loss_has_the_worked_values():
    loss = concept_loss(torch.tensor([2.0, 0, 1, -1]), torch.tensor([0, 3])).item()
    assert (loss, 3 + 0.1 * loss) == pytest.approx((1.9402, 3.1940), abs=1e-4)
    logits, labels = torch.zeros(32768), torch.arange(4)
    assert concept_loss(logits, labels).item() == pytest.approx(10.3972, abs=1e-4)
    logits[labels] = 50
    assert concept_loss(logits, labels).item() == pytest.approx(math.log(4))


def test_the_concept_vector_has_the_worked_value_and_only_kept_logits_get_its_gradient():
    layer, rows = ConceptLayer(3, 4, active=2), torch.cat([torch.eye(3), -torch.eye(3)[:1]])
    weights = {"predict.weight": rows, "compress.weight": rows.T}
    layer.load_state_dict({name: torch.zeros_like(t) for name, t in layer.state_dict().items()} | weights)
    vector, logits = layer(torch.tensor([1.0, 2, 6]))
    assert logits.tolist() == pytest.approx([-0.7559, -0.3780, 1.1339, 0.7559], abs=1e-4)
    assert vector.tolist() == pytest.approx([1, 3, 6], abs=1e-4)
    vector.sum().backward()
    assert (layer.predict.bias.grad != 0).tolist() == [False, False, True, True]


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
@pytest.mark.parametrize("mask", [None, torch.ones_like(IDS)])
def test_the_model_never_looks_ahead(attention, mask):
    model = concept_model(attn_implementation=attention)
    first = model(IDS, attention_mask=mask)
    for place in range(1, IDS.shape[1]):
        changed = IDS.clone()
        changed[:, place] = (IDS[:, place] + 1) % 40
        second = model(changed, attention_mask=mask)
        for name in ("logits", "concept_logits"):
            assert first[name][:, :place].equal(second[name][:, :place])
            assert not first[name][:, place].allclose(second[name][:, place])


def test_upper_layers_see_tokens_and_concepts_in_turn_and_the_head_reads_the_concepts():
    model, seen = concept_model(), {}
    layers = model.model.layers
    for name, module in {"lower": layers[0], "mixer": model.mixer, "top": layers[2]}.items():
        module.register_forward_hook(lambda _, __, output, name=name: seen.update({name: output}))
    layers[1].register_forward_pre_hook(lambda _, arguments: seen.update(upper=arguments[0]))
    logits = model(IDS).logits
    assert seen["upper"][:, ::2].equal(seen["lower"]) and seen["upper"][:, 1::2].equal(seen["mixer"][0])
    assert logits.allclose(model.lm_head(model.model.norm(seen["top"][:, 1::2])))


def test_generating_with_a_cache_or_beside_a_longer_prompt_gives_the_whole_passes_logits():
    model, mask = concept_model(), torch.ones_like(IDS)
    mask[1, :4] = 0
    options = {
        "output_logits": True,
        "return_dict_in_generate": True,
        "eos_token_id": None,
        "pad_token_id": 0,
    }
    drawn = model.generate(IDS, attention_mask=mask, max_new_tokens=5, **options)
    for row, start in enumerate((0, 4)):
        whole = model(drawn.sequences[row, None, start:-1]).logits[0, -5:]
        assert torch.stack(drawn.logits)[:, row].allclose(whole, atol=1e-4)


def test_a_saved_model_is_the_same_and_steering_lasts_only_for_its_block(tmp_path):
    first = concept_model()
    first.mixer.pre_bias.data += 0.5
    first.save_pretrained(tmp_path)
    model = ConceptModel.from_pretrained(tmp_path)
    plain = model(IDS)
    assert plain.logits.equal(first(IDS).logits)
    concept = int(plain.concept_logits[0, -1].argmax())
    with model.steered({concept: 10}):
        steered = model(IDS)
    factors = torch.ones(12).index_fill(0, torch.tensor(concept), 10)
    assert steered.concept_logits.equal(plain.concept_logits * factors)
    assert not steered.logits[0, -1].allclose(plain.logits[0, -1], atol=0.01)
    assert model(IDS).logits.equal(plain.logits)
    with pytest.raises(InputError, match="no concept 12"), model.steered({12: 2}):
        pass


@pytest.mark.parametrize("architecture", ["llama", "gpt2"])
def test_a_label_is_the_concept_whose_growth_most_raises_the_teachers_loss(tiny, text, architecture):
    teacher, autoencoder = open_module(tiny(architecture), "fp32"), Autoencoder(32, 24, active=5, layer=1)
    batch = next(text.in_order())
    labels = concept_labels(teacher, autoencoder, batch, count=1, absolute=False)
    strengths, places = autoencoder.encode(teacher_states(teacher, [batch], layer=1))
    assert len(labels) == len(batch.targets)
    shift = torch.zeros(*batch.inputs.shape, 32)
    blocks = teacher.model.layers if architecture == "llama" else teacher.transformer.h
    blocks[0].register_forward_hook(lambda _, __, output: output + shift)

    @torch.no_grad()
    def loss_with(place, slot):
        shift.zero_()[0, place] = (
            0.01 * strengths[place, slot] * autoencoder.decoder.weight[:, places[place, slot]]
        )
        return batch.losses(teacher(batch.inputs).logits).double().sum()

    # The last place has a target too, so its label is not arbitrary.
    for place in (0, 7, batch.inputs.shape[1] - 1):
        assert labels[place] == places[place, max(range(5), key=lambda slot: loss_with(place, slot))]


def test_distillation_is_the_divergence_from_the_teacher(tiny, text):
    teacher, student = (open_module(tiny(name), "fp32") for name in ("llama", "qwen3"))
    batch, lesson = next(text.in_order()), distillation(teacher)
    wanted, given = (
        torch.distributions.Categorical(logits=model(batch.inputs).logits[batch.real])
        for model in (teacher, student)
    )
    assert lesson(batch, student(batch.inputs)).allclose(
        torch.distributions.kl_divergence(wanted, given), atol=1e-5
    )


def test_bits_per_byte_ignore_padding_and_read_a_special_token_as_text(tiny, text):
    model = open_module(tiny(), "fp32")
    alone = Text(text.passages, text.tokenizer, torch.device("cpu"), budget=1)
    assert text.bits(model) == [pytest.approx(own) for own in alone.bits(model)]
    model.lm_head.weight.data.zero_()
    bits = text.bits(model)
    assert [size for _, size in bits] == [len(passage.text.encode()) for passage in text.passages]
    assert text.per_byte(bits).mean == pytest.approx(math.log2(len(text.tokenizer)))


def test_the_rate_rises_and_then_falls_to_a_tenth():
    rates = [cosine_rate(step, 6000) for step in range(6000)]
    assert rates.index(max(rates)) == 19 and (max(rates), rates[-1]) == pytest.approx((1, 0.1), abs=1e-3)


def test_the_autoencoder_learns_states_that_are_sums_of_a_few_directions():
    torch.manual_seed(0)
    states = (torch.rand(256, 8) * (torch.rand(256, 8) < 0.3) + 0.01) @ torch.randn(8, 16)
    autoencoder = Autoencoder(16, 32, active=4, layer=1)
    learner, losses = Descent(dict(autoencoder.named_parameters()), 0.02, 1.0), []
    for _ in range(80):
        losses.append(learner.step([autoencoder.losses(states)])["loss"])
        autoencoder.normalise()
    assert losses[-1] < losses[0] / 5 and autoencoder.decoder.weight.norm(dim=0).allclose(torch.ones(32))


def test_an_autoencoder_from_elsewhere_loads_and_a_wrong_file_is_named(tmp_path):
    tensors, path = Autoencoder(8, 6, 2, 1).state(), tmp_path / "theirs.safetensors"
    save_file({name: tensor.bfloat16() for name, tensor in tensors.items()}, path)
    loaded = load_autoencoder(path, active=3, layer=5)
    assert (loaded.concepts, loaded.active, loaded.layer) == (6, 3, 5)
    assert loaded.decoder.weight.allclose(tensors["decoder.weight"], atol=0.01)
    biases = torch.ones(3), torch.full([8], math.nan)
    for wrong in ({"W_enc": torch.ones(2)}, *(tensors | {"pre_bias": bias} for bias in biases)):
        save_file(wrong, path)
        with pytest.raises(InputError, match=r"theirs.* is not an autoencoder.*encoder\.weight"):
            load_autoencoder(path, 3, 5)
    with pytest.raises(InputError, match="no autoencoder at"):
        load_autoencoder(tmp_path, 3, 5)
