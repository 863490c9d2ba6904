"""How a conversation grows, in OpenAI's chat messages. Every player of episodes builds it here."""

from collections.abc import Sequence

from spicegym.model import Message, Reply

_ANSWERED_TOGETHER = "The answer to the last of these calls covers this one too."


def following(reply: Reply | None, observation: str, results: Sequence[str] = ()) -> list[Message]:
    """The reply, if there is one yet, then the observation: a message for each call, or else the user's.

    `results` are the observation's parts, from an environment that gives one for each call.
    """
    said = [] if reply is None else [reply.as_message()]
    if reply is None or not reply.tool_calls:
        return [*said, {"role": "user", "content": observation}]
    if len(results) != len(reply.tool_calls):
        results = [*[_ANSWERED_TOGETHER] * (len(reply.tool_calls) - 1), observation]
    return said + [
        {"role": "tool", "tool_call_id": call.id, "content": result}
        for call, result in zip(reply.tool_calls, results, strict=True)
    ]


def before_last_reply(messages: Sequence[Message]) -> Sequence[Message]:
    """What the last assistant message answered. Empty if there is none."""
    return messages[: max((n for n, m in enumerate(messages) if m["role"] == "assistant"), default=0)]
