"""What environments that list their legal actions share with the dreams of them."""

import inspect

from spicegym.factory import Env

REFUSAL = "That is not a legal action."


def bare_action(reply: str) -> str:
    """A reply without its `<think>` part, and only its last `<action>` if it has such tags."""
    text = reply.rpartition("</think>")[2].strip()
    if text.startswith("<think>"):
        return ""
    return text.rpartition("<action>")[2].partition("</action>")[0].strip()


def refusing(page: str) -> str:
    """The feedback to an illegal action. It repeats the page, so the last observation is always enough."""
    return f"{REFUSAL}\n{page}"


def lists_actions(env: Env) -> bool:
    """Whether it has `legal_actions()`. A plain environment may use the name for something else."""
    method = env.get_wrapper_attr("legal_actions") if env.has_wrapper_attr("legal_actions") else None
    return callable(method) and all(
        parameter.default is not parameter.empty
        for parameter in inspect.signature(method).parameters.values()
    )


def legal_actions_of(env: Env) -> tuple[str, ...]:
    """The strings that it lists now, if any."""
    listed = env.get_wrapper_attr("legal_actions")() if lists_actions(env) else None
    return tuple(action for action in (() if listed is None else listed) if isinstance(action, str))
