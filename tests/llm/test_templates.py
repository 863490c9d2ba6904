"""Conversations with thoughts and parallel calls, under the real chat templates that TRL ships."""

import functools
import json
import re
from dataclasses import replace
from importlib import resources

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spicegym import InputError, llm
from spicegym.agents import GRPO, Runner
from spicegym.agents.learners import learner
from spicegym.agents.trl.policy import GrowingChat
from spicegym.benchmarks import evaluate
from spicegym.llm.chat import TRIAL_TOOL, ChatFormat
from spicegym.llm.local.sampler import Drawn
from spicegym.model import Reply, Request, Sampling, Tokens, ToolCall, following, in_turns
from spicegym.rewards import trl_reward
from support import TEMPLATE, Desk, make_tokenizer, save_tiny_model

CHATML = "<|im_end|>"
# Each template, with the token that ends its turns.
WITH_TOOLS = {
    **dict.fromkeys(("qwen2_5", "qwen3", "qwen3_5_think", "qwen3_coder", "nemotron_3_nano"), CHATML),
    **dict.fromkeys(("olmo3_instruct", "lfm2_2_5_v3"), CHATML),
    **dict.fromkeys(("glm4moe", "glm5"), "<|user|>"),
    "mistral_medium_3_5": "</s>",
    "gptoss": "<|return|>",
    "gemma4_v5": "<turn|>",
    "llama3_1": "<|eot_id|>",
}
OWN_DIALECT = "{{ tools | tojson }}" + TEMPLATE.replace(
    "{{ m.content }}",
    "{{ m.content }}{% for c in m.tool_calls or [] %}<do>{{ c.function | tojson }}</do>{% endfor %}",
)
ONE_AT_A_TIME = ("gptoss", "llama3_1")
THOUGHTLESS = ("qwen2_5", "qwen3_coder", "olmo3_instruct", "llama3_1")
_SPECIAL = re.compile(r'<\|[\w"]+\|?>|<\w+\|>|\[/?[A-Z_]{4,}\]')


def tokenizer_of(name, ending=None):
    """Bytes, and as special tokens the template's own markers."""
    template = (resources.files("trl") / "chat_templates" / f"{name}.jinja").read_text("utf-8")
    tokenizer = make_tokenizer(template)
    tokenizer.add_tokens(sorted(set(_SPECIAL.findall(template))), special_tokens=True)
    tokenizer.add_special_tokens({"bos_token": "<s>", "eos_token": ending or WITH_TOOLS[name]})
    return tokenizer


def asking(messages=None, tools=(TRIAL_TOOL,), **more):
    return Request(messages or in_turns("Go on."), Sampling(), 0, tools, **more)


def unusually_split(tokenizer, ids):
    """The same text, in ids that no encoder would choose."""
    merged, a, b = tokenizer.convert_tokens_to_ids(["ab", "a", "b"])
    return tuple(piece for token in ids for piece in ((a, b) if token == merged else (token,)))


@pytest.fixture(scope="module")
def model_of(tmp_path_factory):
    @functools.cache
    def model_of(name):
        folder, tokenizer = tmp_path_factory.mktemp(name), tokenizer_of(name)
        sizes = {"vocab_size": len(tokenizer), "eos_token_id": tokenizer.eos_token_id}
        save_tiny_model(folder, **sizes, max_position_embeddings=16384, num_hidden_layers=1)
        tokenizer.save_pretrained(folder)
        return llm.load(folder, precision="fp32")

    return model_of


words = st.text("ab c", max_size=6).map(lambda text: f"ab{text}b")
restocks = st.builds(lambda i, n: ToolCall("restock", {"item": i, "count": n}), words, st.integers(0, 99))
turns = st.lists(st.tuples(words, st.lists(restocks, min_size=1, max_size=3)), min_size=2, max_size=2)


@pytest.mark.parametrize("name", WITH_TOOLS)
@settings(max_examples=3)
@given(turns)
def test_a_conversation_with_thoughts_and_parallel_calls_trains_on_the_sampled_ids(model_of, name, script):
    model, sampled, scored = model_of(name), [], []
    most = 1 if name in ONE_AT_A_TIME else 3
    script = [
        Reply("", thinking=t * (name not in THOUGHTLESS), tool_calls=tuple(c[:most])) for t, c in script
    ]

    async def draw(request, prompt):
        reply = script[sum(message["role"] == "assistant" for message in request.messages)]
        ids = unusually_split(model._tokenizer, model.chat.written_ids(request, reply))
        sampled.append((prompt, ids))
        return Drawn(ids, (-1.0,) * len(ids), False, model.version)

    def noting(network, samples):
        scored.extend((sample.prompt, sample.reply) for sample in samples)
        return score(network, samples)

    score = learner.score
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(model.sampler, "draw", draw)
        patch.setattr(learner, "score", noting)
        with Runner(Desk, model, env_args={"code": False, "max_turns": 2, "split": "all"}) as runner:
            (group,) = runner.collect(1, 2)
        GRPO(model, transform=lambda _: [0, 1]).step([group])
    assert sorted(scored) == sorted(sampled) and len(sampled) == 4
    for turn, reply in zip(group[0].turns, script, strict=True):
        assert (turn.thinking, turn.text) == (reply.thinking, "")
        assert [replace(call, id="") for call in turn.tool_calls] == list(reply.tool_calls)
    shown = model._tokenizer.decode(group[0].turns[1].tokens.prompt)
    assert all(f"KeyError: {call.arguments['item']!r}" in shown for call in script[0].tool_calls)
    assert shown.count("Add to the stock") == 1


CALLS = tuple(ToolCall("trial_tool", {"place": p, "count": 1}, f"call0000{p}") for p in "12")


@pytest.mark.parametrize("name", WITH_TOOLS)
@pytest.mark.parametrize("kind", [ChatFormat, GrowingChat])
def test_the_next_prompt_is_the_templates_and_keeps_the_sampled_ids(name, kind):
    tokenizer = tokenizer_of(name)
    chat, first = kind(tokenizer, [], None), asking()
    calls = (replace(CALLS[0], arguments={"count": 1, "place": "ab"}),)
    said = Reply("", thinking="ab" * (name not in THOUGHTLESS), tool_calls=calls)
    prompt, ids = chat.prompt(first), unusually_split(tokenizer, chat.written_ids(first, said))
    reply = replace(chat.read(first, prompt, ids, False), tokens=Tokens(prompt, ids, (), 1, 0, ""))
    second = asking([*first.messages, *following(reply, "It is done.")])
    extended = chat.prompt(replace(second, previous=reply))
    assert tokenizer.decode(extended) == tokenizer.decode(chat.prompt(second))
    assert extended[: len(prompt + ids)] == prompt + ids


@pytest.mark.parametrize("name", [*WITH_TOOLS, "smollm2", "gemma3"])
def test_every_template_is_shown_each_of_parallel_calls_and_its_result(name):
    tokenizer = tokenizer_of(name, None if name in WITH_TOOLS else "<|end|>")
    reply = Reply("", tool_calls=tuple(replace(c, arguments={"place": f"call {c.id}"}) for c in CALLS))
    messages = [*in_turns("Go on."), *following(reply, "", ["first result", "second <|end|> result"])]
    ids = ChatFormat(tokenizer, [], None).prompt(asking(messages))
    shown = tokenizer.decode(ids, skip_special_tokens=True)
    assert all(
        part in shown for part in ("call call00001", "call call00002", "first result", "<|end|> result")
    )


@pytest.mark.parametrize(
    "name", ["qwen3_5_think", "glm5", "nemotron_3_nano", "deepseek_r1_distill", "olmo3_think"]
)
def test_a_thought_that_the_template_opened_is_no_answer_until_it_closes(name):
    tokenizer = tokenizer_of(name, "<|end|>")
    chat, request = ChatFormat(tokenizer, [], None), asking(tools=())
    prompt = chat.prompt(request)
    unfinished = chat.read(request, prompt, chat.reply_ids(r"\boxed{1}? No")[:-1], True)
    assert (unfinished.action, unfinished.thinking, unfinished.cut_off) == ("", r"\boxed{1}? No", True)
    for taught in (Reply("yes"), Reply("<think>hm</think>yes")):
        reply = chat.read(request, prompt, chat.written_ids(request, taught), False)
        assert (reply.text, reply.thinking) == ("yes", "hm" * ("hm" in taught.text))
    texts = [r"\boxed{1}? No", r"hm</think>\boxed{1}"]
    assert trl_reward(texts, [tokenizer.decode(prompt)] * 2, answer=["1"] * 2) == [0, 1]


@pytest.mark.parametrize("name", ["gptoss", "gemma4_v5", "mistral_medium_3_5"])
def test_a_thought_between_special_tokens_is_not_the_answer(name):
    chat, request = ChatFormat(tokenizer_of(name), [], None), asking(tools=())
    ids = chat.written_ids(request, Reply("yes", thinking="perhaps no"))
    end = next(n for n in range(len(ids)) if chat.decode(ids[:n]).endswith("perhaps"))
    whole, cut = (chat.read(request, chat.prompt(request), part, False) for part in (ids, ids[:end]))
    assert (whole.thinking, whole.text, cut.thinking, cut.text) == ("perhaps no", "yes", "perhaps", "")


def test_a_model_whose_calls_cannot_be_read_is_named_and_its_response_template_is_used(tmp_path):
    tokenizer = make_tokenizer(OWN_DIALECT)
    save_tiny_model(tmp_path, vocab_size=len(tokenizer))
    tokenizer.save_pretrained(tmp_path)
    playing = {"env_args": {"code": False, "max_turns": 1, "split": "all"}, "max_new_tokens": 1}
    with pytest.raises(InputError, match=f"{tmp_path} writes tool calls in a form that spicegym cannot read"):
        evaluate(Desk, tmp_path, **playing)
    assert evaluate(Desk, tmp_path, chat_template_kwargs={"tools": []}, **playing).scored == 1
    call = {"open": "<do>", "close": "</do>", "content": "json"}
    fields = {"tool_calls": {**call, "repeats": True, "transform": {"function": "{content}"}}}
    tokenizer.response_template = {"start_anchor": "<|start|>assistant\n", "fields": fields}
    chat = ChatFormat(tokenizer, [], None)
    ids = chat.written_ids(asking(), Reply("", tool_calls=CALLS))
    read = chat.read(asking(), chat.prompt(asking()), ids, False).tool_calls
    assert [json.loads(c.as_line()) for c in read] == [json.loads(c.as_line()) for c in CALLS]


def test_a_base_models_reply_ends_where_it_invents_the_next_turn():
    chat, request = ChatFormat(make_tokenizer(None), [], None), asking(tools=())
    ids = chat.reply_ids("It is 42.\n\nUser:\n\nAnd now?\n\nAssistant:\n\n15")
    assert chat.read(request, chat.prompt(request), ids, False).text.strip() == "It is 42."
    assert "\nUser:" in chat.with_stops(Sampling()).stop


def test_reasoning_effort_reaches_a_template_that_has_it_and_is_refused_by_others():
    request = replace(asking(tools=()), sampling=Sampling(reasoning_effort="high"))
    tokenizer = tokenizer_of("gptoss")
    assert "Reasoning: high" in tokenizer.decode(ChatFormat(tokenizer, [], None).prompt(request))
    with pytest.raises(InputError, match="has no reasoning_effort"):
        ChatFormat(tokenizer_of("qwen3"), [], None).prompt(request)
