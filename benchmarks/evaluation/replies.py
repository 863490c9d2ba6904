"""Each reply is written down as it arrives, so that none is paid for twice."""

import hashlib
import inspect
import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, get_args

from pydantic import BaseModel

from spicegym.factory import EnvFactory
from spicegym.llm.specs import Expert, is_named_weights, load_shared
from spicegym.model import Message, Model, Reply, Request, Tokens, ToolCall, Usage
from spicegym.runs.folder import REPLIES, RunFolder
from spicegym.seeds import derive_seed

Key = tuple[str, int]
"""An episode of a run: its group, and which of the group's samples it is."""
now_playing = ContextVar[Key]("now_playing")
AGENT = ""
_KEPT = ("text", "cut_off", "usage", "thinking", "tool_calls", "written", "providers_fields")


class _SavedTokens(BaseModel):
    shared: int
    """How many ids the prompt takes from the last turn's. `prompt` has the rest."""
    prompt: tuple[int, ...]
    reply: tuple[int, ...]
    version: int


class SavedReply(BaseModel):
    """A line of replies.jsonl."""

    group: str
    sample: int
    argument: str
    """The environment's argument that gave the model, such as `judge`, or `AGENT`."""
    request: str
    """A digest of what the model was asked."""
    text: str
    cut_off: bool
    tokens: _SavedTokens | None
    usage: Usage | None
    thinking: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    written: str | None = None
    providers_fields: dict[str, Any] = {}

    @property
    def key(self) -> Key:
        return self.group, self.sample

    def as_reply(self, request: Request) -> Reply:
        """The next prompt extends these very ids. Their log-probabilities are not kept."""
        reply = Reply(**{key: getattr(self, key) for key in _KEPT})
        if (ids := self.tokens) is None:
            return reply
        prompt = _last_prompt(request)[: ids.shared] + ids.prompt
        tokens = Tokens(prompt, ids.reply, (), request.sampling.temperature, ids.version, sampler="")
        return replace(reply, tokens=tokens)


class Replies:
    """`saved` replies are in `folder` already. `inherited` ones are written there as they are used."""

    def __init__(
        self, folder: RunFolder | None, saved: Iterable[SavedReply], inherited: Iterable[SavedReply]
    ) -> None:
        self._folder = folder
        self._saved, self._inherited = _by_episode(saved), _by_episode(inherited)
        self._digests: dict[Key, dict[str, _Digest]] = {}
        episodes = [*self._saved.items(), *self._inherited.items()]
        self._of_format_1 = {key for key, lines in episodes if any(len(d) == 16 for _, d in lines)}
        """Episodes with a reply under the shorter digest, of the whole conversation at once."""

    def watching(self, model: Model, factory: EnvFactory) -> tuple[Model, dict[str, Any]]:
        """The agent and the environment's arguments, with each model's calls passing through here.

        The name of a model in process is left as it is, since an environment may have to refuse it.
        """
        agent = model if isinstance(model, Expert) else _Watched(model, AGENT, self)
        arguments = dict(factory.arguments)
        for name, value in factory.arguments.items():
            is_given = isinstance(value, Model | Mapping | str) or callable(value)
            if value is model:
                arguments[name] = agent  # Self-play knows the agent by its identity.
            elif _takes_model(factory, name) and is_given and not is_named_weights(value):
                arguments[name] = _Watched(load_shared(value), name, self)
        return agent, arguments

    async def answer(self, model: Model, argument: str, request: Request) -> Reply:
        if (episode := now_playing.get(None)) is None:  # An environment may ask while it is being made.
            return await model.reply(request)
        digest = self._digests.setdefault(episode, {}).setdefault(argument, _Digest()).of(request)
        saved, asked = self._saved[episode], (argument, digest)
        if episode in self._of_format_1:
            whole = f"{derive_seed(request.seed, json.dumps(list(request.messages)), *request.images):016x}"
            for lines in (saved, self._inherited[episode]):
                if line := lines.pop((argument, whole), None):
                    lines[asked] = line
        # Another role's reply serves once. If it is what fails the episode, the retry must ask again.
        if known := saved.get(asked) if argument == AGENT else saved.pop(asked, None):
            return known.as_reply(request)
        inherited = self._inherited[episode].pop(asked, None)
        reply = inherited.as_reply(request) if inherited else await model.reply(request)
        line = SavedReply.model_construct(
            group=episode[0],
            sample=episode[1],
            argument=argument,
            request=digest,
            tokens=reply.tokens and _compact(reply.tokens, _last_prompt(request)),
            **{key: getattr(reply, key) for key in _KEPT},
        )
        if argument == AGENT:
            saved[asked] = line
        if self._folder:
            self._folder.append(REPLIES, [line.model_dump(exclude_defaults=True)])
        return reply

    def forget(self, episode: Key) -> None:
        self._saved.pop(episode, None)
        self._inherited.pop(episode, None)
        self._digests.pop(episode, None)


class _Digest:
    """Of a conversation that grows, so that each message is hashed once."""

    def __init__(self) -> None:
        self._seen: tuple[Message, ...] = ()
        self._hash = hashlib.blake2b(digest_size=10)

    def of(self, request: Request) -> str:
        messages = tuple(request.messages)
        if messages[: len(self._seen)] != self._seen:
            self._seen, self._hash = (), hashlib.blake2b(digest_size=10)
        for message in messages[len(self._seen) :]:
            self._hash.update(json.dumps(message).encode())
        self._seen, whole = messages, self._hash.copy()
        whole.update(str(derive_seed(request.seed, *request.images)).encode())
        return whole.hexdigest()


class _Watched(Model):
    def __init__(self, model: Model, argument: str, replies: Replies) -> None:
        self._model, self._argument, self._replies = model, argument, replies
        self.name, self.sampling, self.reads_hidden = model.name, model.sampling, model.reads_hidden

    async def reply(self, request: Request) -> Reply:
        return await self._replies.answer(self._model, self._argument, request)

    def __getattr__(self, name: str) -> Any:
        """A user's environment may know more of its own model than `Model` says."""
        return getattr(object.__getattribute__(self, "_model"), name)


def _takes_model(factory: EnvFactory, argument: str) -> bool:
    """Only the annotation can tell: another environment may read "openai:..." in a way of its own."""
    parameter = inspect.signature(factory.creator).parameters.get(argument)
    return parameter is not None and Model in get_args(parameter.annotation)


def _by_episode(lines: Iterable[SavedReply]) -> dict[Key, dict[tuple[str, str], SavedReply]]:
    episodes = defaultdict[Key, dict[tuple[str, str], SavedReply]](dict)
    for line in lines:
        episodes[line.key][line.argument, line.request] = line
    return episodes


def _last_prompt(request: Request) -> tuple[int, ...]:
    return request.previous.tokens.prompt if request.previous and request.previous.tokens else ()


def _compact(tokens: Tokens, last_prompt: tuple[int, ...]) -> _SavedTokens:
    shared = len(last_prompt) if tokens.prompt[: len(last_prompt)] == last_prompt else 0
    return _SavedTokens(
        shared=shared, prompt=tokens.prompt[shared:], reply=tokens.reply, version=tokens.version
    )
