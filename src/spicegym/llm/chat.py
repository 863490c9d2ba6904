"""From conversations to token ids and back, by the model's own chat template.

`ChatFormat` builds prompts and reads replies. `Template` finds what a template can show by trying it, since
no template says so, and puts messages into the form that it takes.
"""

import contextlib
import functools
import itertools
import json
import operator
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from spicegym.dialects.calls import MARKERS, json_calls
from spicegym.dialects.reading import (
    CHANNEL,
    CLOSE,
    HARMONY_MARKERS,
    OPEN,
    THOUGHT_MARKERS,
    opens_a_thought,
    read_message,
    read_text,
    with_call_ids,
)
from spicegym.errors import ContextOverflowError, InputError
from spicegym.model import (
    Message,
    Reply,
    Request,
    Sampling,
    Schema,
    ToolCall,
    as_utf8,
    before_last_reply,
    following,
    in_turns,
)

Ids = tuple[int, ...]

# For a base model, which has no template.
_PLAIN_TEMPLATE = (
    "{{ bos_token or '' }}{% for message in messages %}{{ message.role | capitalize }}:\n\n"
    "{{ message.content }}{{ eos_token if message.role == 'assistant' else '' }}\n\n{% endfor %}"
    "{% if add_generation_prompt %}Assistant:\n\n{% endif %}"
)
_PLAIN_TURNS = ("\nUser:", "\nAssistant:", "\nSystem:")

# The conversation with which a template is tried.
TRIAL_QUESTION = {"role": "user", "content": "Hello"}
TRIAL_RESULT, _TRIAL_THOUGHT = "result-of-the-trial", "thought-of-the-trial"
TRIAL_CALLS = (
    ToolCall("trial_tool", {"place": "first trial", "count": 7}, "trial0001"),
    ToolCall("trial_tool", {"place": "second trial", "count": 8}, "trial0002"),
)
TRIAL_TOOL: Schema = {
    "type": "function",
    "function": {
        "name": "trial_tool",
        "description": "Shows how a template writes tools.",
        "parameters": {
            "type": "object",
            "properties": {
                "place": {"type": "string", "description": "Any text."},
                "count": {"type": "integer", "description": "Any number."},
            },
            "required": ["place", "count"],
        },
    },
}

# Private-use characters bracket a special token's number while the template renders.
_SHIELD_OPEN, _SHIELD_CLOSE = "\U000f0000", "\U000f0001"
_PLACEHOLDER = re.compile(f"{_SHIELD_OPEN}(\\d+){_SHIELD_CLOSE}")
# With these gpt-oss, Gemma 4, GLM and Llama hand over to a tool. A model's config may leave them out.
_ENDINGS_OF_CALLS = ("<|call|>", "<|tool_response>", "<|observation|>", "<|eom_id|>")
_TOKENS_OF_AN_OPENING = 32


class ChatFormat:
    """Builds prompts and reads replies. A special token that a message spells out stays plain text."""

    def __init__(self, tokenizer: Any, stop_ids: Iterable[int], context: int | None) -> None:
        self._tokenizer, self._context = tokenizer, context
        self._template = Template(tokenizer, self._shield)
        special = {i: token.content for i, token in tokenizer.added_tokens_decoder.items() if token.special}
        self._reserved = sorted([*special.values(), _SHIELD_OPEN], key=len, reverse=True)
        self._reserved_pattern = re.compile("|".join(map(re.escape, self._reserved)))
        # The samples of a group share their prompt.
        self._encode = functools.lru_cache(maxsize=256)(self._encode_rendered)
        declared = [i for i in (tokenizer.eos_token_id, *stop_ids) if i is not None]
        closing = [i for i in self._after_a_reply() if i in special or i in declared]
        if not closing and not declared:
            raise InputError(f"{tokenizer.name_or_path} has no token that ends a reply. Set its eos_token.")
        self.end_of_turn: int = (closing or declared)[0]
        handing_over = (i for i, token in special.items() if token in _ENDINGS_OF_CALLS)
        self.stop_ids = frozenset([self.end_of_turn, *declared, *handing_over])
        self._has_channels = CHANNEL in special.values()
        markers = {*THOUGHT_MARKERS, *MARKERS, *(HARMONY_MARKERS if self._has_channels else ())}
        self._markers = {i: token for i, token in special.items() if token in markers}
        self._unspoken = special.keys() - self._markers.keys()

    def prompt(self, request: Request) -> Ids:
        rendered = self._render(request)
        return self._extend_previous(request, rendered) or self._encode(rendered)

    def with_stops(self, sampling: Sampling) -> Sampling:
        """A base model has no token for the end of its turn, and goes on to invent the next."""
        return replace(sampling, stop=(*sampling.stop, *self._template.turn_openings))

    def read(self, request: Request, prompt: Ids, ids: Ids, cut_off: bool) -> Reply:
        """The parts of a reply that was sampled after `prompt`."""
        tools = request.tools if self._offers_tools(request) else ()
        reply = self._read(prompt, ids, tools, self.with_stops(request.sampling))
        if tools and self._calls_are_bare_json and reply.text.startswith("{"):
            found = json_calls(reply.text)
            reply = Reply("", thinking=reply.thinking, tool_calls=tuple(found)) if found[0].name else reply
        return with_call_ids(replace(reply, cut_off=cut_off), request.seed)

    def reply_ids(self, text: str) -> Ids:
        """The ids of a text that was written, not sampled, and the end of the turn."""
        return (*self._encode(self._shield(text)), self.end_of_turn)

    def written_ids(self, request: Request, reply: Reply) -> Ids:
        """Someone else's reply, with its thought and its calls as this model would write them."""
        whole = reply.with_thinking
        if not (reply.thinking or reply.tool_calls) and whole.lstrip().startswith(OPEN):
            reply = replace(read_text(whole), cut_off=reply.cut_off)
        opening = self._render(request)
        opened = opens_a_thought(opening)
        has_own_form = opened or self._has_channels or self._template.shows_thoughts
        has_own_form |= bool(reply.tool_calls) and self._offers_tools(request)
        # A thought in the middle of a text has no place in a template.
        if not has_own_form or OPEN in whole.lstrip().removeprefix(OPEN):
            return self.reply_ids(whole)
        # Only with its results does GLM's template show how a turn of calls ends.
        ending = following(reply, "") if reply.tool_calls else [reply.as_message()]
        rendered = self._render(request, *ending) if reply.action else ""
        fits_one_turn = len(reply.tool_calls) < 2 or self._template.calls_at_once > 1
        if rendered.startswith(opening) and fits_one_turn:
            return self._until_stop(self._encode(rendered[len(opening) :]))
        if not opened:
            return self.reply_ids(whole)
        answer = f"\n{CLOSE}\n\n{self._shield(reply.action)}" if reply.action else ""
        return (*self._encode(self._shield(reply.thinking) + answer), self.end_of_turn)

    def exchange(self, prompt: str, reply: str) -> Ids:
        """A question and its reply as the template writes them, for a reward model."""
        return self._encode(self._template.render(in_turns(prompt, reply)))

    def decode(self, ids: Sequence[int]) -> str:
        """With no special token but those that mark thoughts and calls."""
        content = ids[:-1] if ids and ids[-1] in self.stop_ids else ids
        return self._spelled([token for token in content if token not in self._unspoken])

    def room(self, prompt: Sequence[int], max_context: int | None, wanted: int) -> int:
        """How many of `wanted` tokens fit after the prompt."""
        limits = [limit for limit in (self._context, max_context) if limit]
        if limits and len(prompt) >= min(limits):
            raise ContextOverflowError(
                f"A prompt of {len(prompt):,} tokens does not fit the model's context of {min(limits):,}. "
                "Shorten the task, raise max_context, or use a model with a longer context."
            )
        return min([wanted, *(limit - len(prompt) for limit in limits)])

    def _read(self, prompt: Ids, ids: Ids, tools: Sequence[Schema], sampling: Sampling) -> Reply:
        # transformers would finish a call that was cut off, and drops all calls if one is malformed.
        if getattr(self._tokenizer, "response_template", None) and ids[-1] in self.stop_ids:
            with contextlib.suppress(ValueError, LookupError, TypeError, RecursionError):
                parsed = self._tokenizer.parse_response(
                    self._spelled(ids), prefix=self._spelled(prompt), tools=list(tools) or None
                )
                return read_message(parsed, tools)
        opened = opens_a_thought(self._spelled(prompt[-_TOKENS_OF_AN_OPENING:]))
        reply = read_text(sampling.until_stop(self.decode(ids)), tools, opened=opened)
        stray = {self._markers[token] for token in ids if token in self._markers}
        return replace(reply, text=functools.reduce(lambda text, s: text.replace(s, ""), stray, reply.text))

    def _offers_tools(self, request: Request) -> bool:
        """Whether the template shows the request's tools. One whose calls cannot be read is refused."""
        is_wanted = request.tools and request.sampling.chat_template_kwargs.get("tools", True)
        if not (is_wanted and self._template.shows_tools):
            return False
        if self._trial_reply and not (
            self._is_trial_call(self._trial_reply.tool_calls) or self._calls_are_bare_json
        ):
            raise InputError(
                f"The model {self._tokenizer.name_or_path} writes tool calls in a form that spicegym cannot "
                "read, so none would run. Give its tokenizer a response_template, or have the tools "
                'described in words, with chat_template_kwargs={"tools": []}.'
            )
        return True

    @functools.cached_property
    def _trial_reply(self) -> Reply | None:
        """What is read from a call as the template writes it. None if it writes none."""
        if not self._template.calls_at_once:
            return None
        opening = self._template.render([TRIAL_QUESTION], tools=[TRIAL_TOOL], add_generation_prompt=True)
        whole = self._template.trial(1).partition(TRIAL_RESULT)[0]
        prompt, ids = self._encode(opening), self._encode(whole)
        shared = sum(itertools.takewhile(bool, map(operator.eq, prompt, ids)))
        return self._read(ids[:shared], self._until_stop(ids[shared:]), [TRIAL_TOOL], Sampling())

    @functools.cached_property
    def _calls_are_bare_json(self) -> bool:
        """As Llama's are. From any other model, bare JSON is text."""
        return bool(self._trial_reply and self._is_trial_call(json_calls(self._trial_reply.text)))

    @staticmethod
    def _is_trial_call(found: Sequence[Any]) -> bool:
        return [replace(call, id=TRIAL_CALLS[0].id) for call in found] == [TRIAL_CALLS[0]]

    def _extend_previous(self, request: Request, rendered: str) -> Ids | None:
        """The ids sampled so far and then what is new, unless the template rewrote the history."""
        if request.previous is None or (tokens := request.previous.tokens) is None:
            return None
        said = self.decode(tokens.reply)
        history = self._render(replace(request, messages=before_last_reply(request.messages)))
        history += self._shield(said) if self._markers.keys().isdisjoint(tokens.reply) else said
        if not rendered.startswith(history) or request.previous.text not in said:
            return None
        # The template closes the turn itself, whichever stop token ended the reply.
        reply = tokens.reply[:-1] if tokens.reply[-1] in self.stop_ids else tokens.reply
        return tokens.prompt + reply + self._encode(rendered[len(history) :])

    def _render(self, request: Request, *replies: Message) -> str:
        """The prompt, or with `replies` the finished conversation."""
        request, sampling = request.with_tools_once(self._offers_tools(request)), request.sampling
        if sampling.extra_body:
            raise InputError("extra_body is sent to a server's chat route, and this model has none.")
        options = {"tools": list(request.tools) or None, **sampling.chat_template_kwargs}
        if sampling.reasoning_effort:
            if not self._template.mentions("reasoning_effort"):
                raise InputError(f"The template of {self._tokenizer.name_or_path} has no reasoning_effort.")
            options["reasoning_effort"] = sampling.reasoning_effort
        return self._template.render(
            [*request.chat(), *replies], add_generation_prompt=not replies, **options
        )

    def _until_stop(self, ids: Ids) -> Ids:
        end = next((place for place, token in enumerate(ids) if token in self.stop_ids), None)
        return (*ids, self.end_of_turn) if end is None else ids[: end + 1]

    def _spelled(self, ids: Sequence[int]) -> str:
        return str(self._tokenizer.decode(list(ids), clean_up_tokenization_spaces=False))

    def _shield(self, text: str) -> str:
        return self._reserved_pattern.sub(
            lambda match: f"{_SHIELD_OPEN}{self._reserved.index(match[0])}{_SHIELD_CLOSE}", as_utf8(text)
        )

    def _encode_rendered(self, rendered: str) -> Ids:
        ids: list[int] = []
        for index, piece in enumerate(_PLACEHOLDER.split(rendered)):
            shielded = index % 2 == 1
            text = self._reserved[int(piece)] if shielded else piece
            ids += self._tokenizer.encode(
                text, add_special_tokens=False, split_special_tokens=shielded, verbose=False
            )
        return tuple(ids)

    def _after_a_reply(self) -> Ids:
        """What the template writes after an assistant's last message."""
        return self._encode(self._template.render(in_turns("Hello", "Goodbye")).rpartition("Goodbye")[2])


class Template:
    """`shield` is applied to all text of a message before the template sees it."""

    def __init__(self, tokenizer: Any, shield: Callable[[str], str]) -> None:
        self._tokenizer, self._shield = tokenizer, shield
        self._source = None if tokenizer.chat_template else _PLAIN_TEMPLATE
        self.turn_openings = _PLAIN_TURNS if self._source else ()
        """The text with which a base model begins to invent the next turn."""

    def render(self, messages: Sequence[Message], **options: Any) -> str:
        if any(message.get("tool_calls") for message in messages):
            fit = {0: _calls_as_text, 1: _one_call_at_a_time}.get(self.calls_at_once, iter)
            messages = list(fit(messages))
        has_thoughts = any(message.get("reasoning_content") for message in messages)
        return self._apply(messages, has_thoughts and not self.shows_thoughts, **options)

    def mentions(self, variable: str) -> bool:
        return variable in str(self._tokenizer.chat_template)

    @functools.cached_property
    def shows_tools(self) -> bool:
        return TRIAL_CALLS[0].name in self._tried([TRIAL_QUESTION], add_generation_prompt=True)

    @functools.cached_property
    def calls_at_once(self) -> int:
        """How many calls of one reply it shows with their results: 0, 1, or 2 for any number."""
        for count in (2, 1):
            shown = self.trial(count)
            if shown.count(TRIAL_RESULT) == count and ("first trial", "second trial")[count - 1] in shown:
                return count
        return 0

    @functools.cached_property
    def shows_thoughts(self) -> bool:
        """Whether it has a place of its own for a message's reasoning."""
        last = self._tried([TRIAL_QUESTION, Reply("Goodbye", thinking=_TRIAL_THOUGHT).as_message()])
        return _TRIAL_THOUGHT in last + self.trial(1)

    def trial(self, calls: int) -> str:
        """A conversation with that many calls and their results. Empty if the template refuses it."""
        reply = Reply("", thinking=_TRIAL_THOUGHT, tool_calls=TRIAL_CALLS[:calls])
        return self._tried([TRIAL_QUESTION, *following(reply, "", [TRIAL_RESULT] * calls)])

    def _tried(self, messages: Sequence[Message], **options: Any) -> str:
        try:
            return self._apply(messages, False, tools=[TRIAL_TOOL], **options)
        except InputError:
            return ""

    def _apply(self, messages: Sequence[Message], thoughts_in_text: bool, **options: Any) -> str:
        names = {call["id"]: call["function"]["name"] for m in messages for call in m.get("tool_calls", ())}
        shown = [self._shown(message, names, thoughts_in_text) for message in messages]
        try:
            options = {"chat_template": self._source, **options, "tokenize": False}
            return str(self._tokenizer.apply_chat_template(shown, **options))
        except Exception as error:  # A template is a program, and may raise anything.
            raise InputError(f"The model's chat template refused the conversation: {error}") from error

    def _shown(self, message: Message, names: dict[str, str], thoughts_in_text: bool) -> Message:
        shown: Message = {"role": message["role"], "content": self._shield(message["content"])}
        if asked := message.get("tool_call_id"):
            shown |= {"tool_call_id": asked, "name": self._shield(names.get(asked, ""))}
        if calls := message.get("tool_calls"):
            shown["tool_calls"] = [self._shielded(_with_arguments_parsed(call)) for call in calls]
        if thought := self._shield(message.get("reasoning_content", "")):
            if thoughts_in_text:
                shown["content"] = f"{OPEN}{thought}{CLOSE}{shown['content']}"
            else:
                shown["reasoning_content"] = thought
                # gpt-oss reads this name, and refuses all three at once.
                if not (calls and shown["content"]):
                    shown["thinking"] = thought
        return shown

    def _shielded(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self._shield(key): self._shielded(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(self._shielded, value))
        return self._shield(value) if isinstance(value, str) else value


def _with_arguments_parsed(call: Message) -> Message:
    """An API takes a call's arguments as JSON, and a template as a table."""
    return call | {"function": call["function"] | {"arguments": json.loads(call["function"]["arguments"])}}


def _one_call_at_a_time(messages: Sequence[Message]) -> Iterator[Message]:
    """Llama's template refuses parallel calls, and that of gpt-oss drops all but the first."""
    waiting: list[Message] = []
    for message in messages:
        if message["role"] == "tool" and waiting:
            yield waiting.pop(0)
        first, *later = message.get("tool_calls") or [None]
        if later:
            waiting = [{"role": "assistant", "content": "", "tool_calls": [call]} for call in later]
            waiting.insert(0, message | {"tool_calls": [first]})
        else:
            yield message
    yield from waiting


def _calls_as_text(messages: Sequence[Message]) -> Iterator[Message]:
    """For a template that would drop calls or their results."""
    for are_results, run in itertools.groupby(messages, key=lambda message: message["role"] == "tool"):
        if are_results:
            yield {"role": "user", "content": "\n".join(message["content"] for message in run)}
            continue
        for message in run:
            calls = (_with_arguments_parsed(call)["function"] for call in message.get("tool_calls", ()))
            action = Reply(message["content"], tool_calls=tuple(ToolCall(**call) for call in calls)).action
            yield message | {"content": action, "tool_calls": []}
