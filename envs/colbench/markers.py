"""The published benchmark's marks in an agent's message."""

SUBMIT = "I WANT TO ANSWER:"
_OUTPUT = "OUTPUT:"


def spoken(message: str) -> str:
    """What the collaborator gets. Anything before `OUTPUT:` is the agent's private reasoning."""
    return message.split(_OUTPUT)[1] if _OUTPUT in message else message
