"""What the challenger is shown. Only the advice can be changed, and no solver sees it."""

from collections.abc import Mapping, Sequence

ADVICE = "Ask a short question about one name, date or number, in the words of its sentence."
_EXAMPLE = (
    "Example\nPassage: The lighthouse on Skerra was lit in 1872, after Ines Maro had raised the money.\n"
    "Question: Who raised the money for the lighthouse on Skerra?\nAnswer: Ines Maro\n\n"
)
_FORMS = {
    False: 'Reply with "Question:", then "Answer:" and a few words.',
    True: 'Reply with "Question:", "Answer:" and 2 to 15 criteria for marking a reply, one a line, each '
    'after its weight from -10 to +10, as in "+5 names the cause".',
}
_HEADINGS = {"too_easy": "Too easy", "too_hard": "Too hard", "flawed": "Flawed"}


def challenger_prompt(passage: str, advice: str, open_book: bool, with_rubric: bool) -> str:
    sight = "Both see the passage." if open_book else "Only the strong one sees the passage."
    example = "" if with_rubric else _EXAMPLE
    return (
        f"Write a question that a strong solver gets right and a weak one gets wrong. {sight} {advice}\n\n"
        f"{example}Passage: {passage}\n\nWrite one question that this passage answers. {_FORMS[with_rubric]}"
    )


def feedback(cause: str, refused: Sequence[Mapping[str, str]], with_rubric: bool) -> str:
    """Why the last task was refused, then all the earlier questions by what was wrong with them."""
    lines = [cause]
    for verdict, heading in _HEADINGS.items():
        if questions := dict.fromkeys(each["question"] for each in refused if each["verdict"] == verdict):
            lines += [f"{heading}:", *(f"- {question}" for question in questions)]
    return "\n".join([*lines, f"Try another angle. {_FORMS[with_rubric]}"])
