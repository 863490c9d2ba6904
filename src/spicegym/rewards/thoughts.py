"""A reply's private reasoning, which is never its answer."""


def without_thinking(reply: str) -> str:
    """What follows the last `</think>`. A thought that never ends leaves nothing."""
    return reply.rpartition("</think>")[2].partition("<think>")[0].strip()
