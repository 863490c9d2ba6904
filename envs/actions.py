"""What environments that list their legal actions share with the dreams of them."""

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
