"""Thoughts and tool calls, as each family of models writes them."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spicegym.dialects import calls
from spicegym.dialects.reading import HARMONY_MARKERS, THOUGHT_MARKERS, read_message, read_text
from spicegym.model import Reply, ToolCall

PROPERTIES = {
    "item": {"type": "string"},
    "count": {"type": "integer"},
    "note": {"anyOf": [{"type": "string"}, {"type": "null"}]},
}
TOOLS = [{"type": "function", "function": {"name": "stock", "parameters": {"properties": PROPERTIES}}}]
NAILS, SEVENS = ToolCall("stock", {"item": "nails", "count": 9}), ToolCall("stock", {"item": "7", "count": 2})
# Each form's opening, one call, what stands between two, and its ending.
FORMS = {
    "json": ("", '<tool_call>\n{{"name": "stock", "arguments": {json}}}\n</tool_call>', "\n", ""),
    "xml": (
        "",
        "<tool_call>\n<function=stock>\n<parameter=item>\n{item}\n</parameter>\n"
        "<parameter=count>\n{count}\n</parameter>\n</function>\n</tool_call>",
        "\n",
        "",
    ),
    "glm": (
        "",
        "<tool_call>stock<arg_key>item</arg_key><arg_value>{item}</arg_value>"
        "<arg_key>count</arg_key>\n<arg_value>{count}</arg_value></tool_call>",
        "",
        "",
    ),
    "mistral": ("", "[TOOL_CALLS]stock[ARGS]{json}", "", ""),
    "mistral with ids": ("", "[TOOL_CALLS]stock[CALL_ID]abc123456[ARGS]{json}", "", ""),
    "older mistral": ("[TOOL_CALLS] [", '{{"name": "stock", "arguments": {json}}}', ", ", "]"),
    "gemma": ("", '<|tool_call>call:stock{{count:{count},item:<|"|>{item}<|"|>}}<tool_call|>', "", ""),
    "olmo": ("<function_calls>", 'stock(item="{item}", count={count})', "\n", "</function_calls>"),
    "lfm": ("<|tool_call_start|>[", "stock(item='{item}', count={count})", ", ", "]<|tool_call_end|>"),
    "llama": ("<|python_tag|>", '{{"name": "stock", "parameters": {json}}}', "; ", ""),
    "harmony": (
        "",
        "<|channel|>commentary to=functions.stock <|constrain|>json<|message|>{json}",
        "<|call|><|start|>assistant",
        "",
    ),
}


def written(form, *listed):
    opening, one, between, ending = FORMS[form]
    each = (one.format(json=json.dumps(call.arguments), **call.arguments) for call in listed)
    return opening + between.join(each) + ending


@pytest.mark.parametrize("form", FORMS)
def test_parallel_calls_are_read_with_the_schemas_types(form):
    reply = read_text(written(form, NAILS, SEVENS), TOOLS)
    assert (reply.text, reply.tool_calls) == ("", (NAILS, SEVENS))


@pytest.mark.parametrize("form", FORMS)
def test_a_call_that_was_cut_off_never_runs_with_half_its_arguments(form):
    whole = written(form, big := ToolCall("stock", {"item": "nails", "count": 1234}))
    for end in range(len(whole)):
        runnable = [c for c in read_text(whole[:end], TOOLS).tool_calls if isinstance(c.arguments, dict)]
        assert all(call == big or not call.arguments for call in runnable), whole[:end]
        assert all(call.arguments or call.name != "stock" for call in runnable), whole[:end]


@pytest.mark.parametrize("form", ["json", "xml", "mistral", "gemma", "olmo", "harmony"])
def test_a_malformed_call_is_kept_and_spoils_no_other(form):
    text = written(form, NAILS, ToolCall("stock", {"item": "BAD", "count": 5}), SEVENS)
    broken = text.replace("BAD", '"<|"|>' if form != "xml" else "</tool_call>")
    first, *middle, last = read_text(broken, TOOLS).tool_calls
    assert (first, last) == (NAILS, SEVENS) and [isinstance(c.arguments, str) for c in middle] == [True]


@pytest.mark.parametrize("times", [0, 1, 2])
def test_arguments_may_be_quoted_by_the_model_and_again_by_its_server(times):
    arguments = NAILS.arguments
    for _ in range(times):
        arguments = json.dumps(arguments)
    message = {"tool_calls": [{"function": {"name": "stock", "arguments": arguments}}]}
    assert read_message(message).tool_calls == (NAILS,)


def test_markers_inside_an_argument_are_text():
    call = ToolCall("stock", {"item": "</tool_call> [TOOL_CALLS]", "count": 1})
    assert all(read_text(written(form, call), TOOLS).tool_calls == (call,) for form in ("json", "mistral"))


def test_a_thoughts_tag_inside_a_call_or_beside_separate_reasoning_is_text():
    call = ToolCall("stock", {"item": "a </think> b", "count": 1})
    assert read_text(f"<think>hm</think>{written('xml', call)}", TOOLS).tool_calls == (call,)
    assert read_message({"content": "Drop <think>. 4", "reasoning": "hm"}).text == "Drop <think>. 4"


def test_xml_that_lacks_a_tag_never_mixes_arguments():
    both = written("xml", NAILS, SEVENS)
    assert read_text(both.replace("</tool_call>\n<tool_call>", ""), TOOLS).tool_calls == (NAILS, SEVENS)
    assert read_text(both.replace("nails\n</parameter>", "nails"), TOOLS).tool_calls == (NAILS, SEVENS)
    (merged,) = read_text(both.replace("</function>\n</tool_call>\n<tool_call>", ""), TOOLS).tool_calls
    assert isinstance(merged.arguments, str)


def test_only_a_value_of_none_is_gemmas_null():
    (call,) = read_text("<|tool_call>call:f{isNone:true,None:[None]}<tool_call|>", TOOLS).tool_calls
    assert call.arguments == {"isNone": True, "None": [None]}


def test_unquoted_values_follow_the_schema():
    pairs = {"item": "  two\nlines ", "note": "None", "count": "3", "other": "{'k': [True, null]}"}
    inner = "".join(f"<parameter={key}>\n{value}\n</parameter>" for key, value in pairs.items())
    (call,) = read_text(f"<tool_call><function=stock>{inner}</function></tool_call>", TOOLS).tool_calls
    assert call.arguments == {"item": "  two\nlines ", "note": None, "count": 3, "other": {"k": [True, None]}}


def test_python_in_a_call_is_never_run(tmp_path):
    text = f"<function_calls>stock(item=open({str(tmp_path / 'made')!r}, 'w'))</function_calls>"
    (call,) = read_text(text, TOOLS).tool_calls
    assert isinstance(call.arguments, str) and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("text", "opened", "thinking", "said"),
    [
        ("<think>\nhm\n</think>\n\nyes", False, "hm", "yes"),
        ("hm\n</think>\n\nyes", True, "hm", "yes"),
        ("hm</think>yes", False, "hm", "yes"),
        ("hm, yes", True, "hm, yes", ""),
        ("<think>hm, yes", False, "hm, yes", ""),
        ("yes <think>or", False, "yes\nor", ""),
        ("<think>a</think>no</think>yes", False, "a\nno", "yes"),
        ("one <think>hm</think>two", False, "hm", "one two"),
        ("[THINK]hm[/THINK]yes", False, "hm", "yes"),
        ("<|channel>thought\nhm<channel|>yes", False, "hm", "yes"),
        ("<|channel>thought\nyes", False, "yes", ""),
        (
            "<|channel|>analysis<|message|>hm<|end|><|start|>assistant<|channel|>final<|message|>yes",
            False,
            "hm",
            "yes",
        ),
        ("<|channel|>analysis<|message|>yes", False, "yes", ""),
        (" plain \n", False, "", " plain \n"),
    ],
)
def test_a_thought_is_kept_and_is_never_the_answer(text, opened, thinking, said):
    reply = read_text(text, opened=opened)
    assert (reply.thinking, reply.action) == (thinking, said)
    assert read_text(Reply(**vars(reply) | {"cut_off": not said}).with_thinking).text == said


def test_a_call_inside_a_thought_is_not_made():
    assert not read_text(f"<think>{written('json', NAILS)}</think>No.", TOOLS).tool_calls


@pytest.mark.parametrize(
    "message",
    [
        {"content": "yes", "reasoning_content": "hm"},
        {"content": "\n\nyes", "reasoning": "hm", "reasoning_content": None},
        {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": "hm"}]}, {"text": "yes"}]},
        {"content": [{"type": "text", "text": "<think>hm</think>y"}, {"type": "text", "text": "es"}]},
        {"content": None, "refusal": "yes", "thinking": "hm"},
    ],
)
def test_a_message_is_read_in_each_providers_form(message):
    reply = read_message(message, opened="refusal" in message)
    assert (reply.thinking, reply.text) == ("hm", "yes")


PIECES = [
    *calls.MARKERS,
    *THOUGHT_MARKERS,
    *HARMONY_MARKERS,
    *'{}[]",:()=\n\0\ud800',
    "stock",
    "name",
    "to=",
    "call:",
]


@given(st.lists(st.sampled_from(PIECES), max_size=14).map("".join), st.booleans())
def test_any_text_is_read_and_its_calls_can_be_sent_back(text, opened):
    for entry in read_text(text, TOOLS, opened=opened).as_message().get("tool_calls", ()):
        assert isinstance(json.loads(entry["function"]["arguments"]), dict) and entry["function"]["name"]


@pytest.mark.parametrize("opening", ["<tool_call>", "[TOOL_CALLS]", "<function_calls>f(x="])
def test_deep_nesting_is_an_unreadable_call(opening):
    for depth in (200, 20_000):
        (call,) = read_text(opening + "[" * depth + "]" * depth, TOOLS).tool_calls
        assert isinstance(call.arguments, str)
