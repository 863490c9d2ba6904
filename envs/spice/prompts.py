"""What each role is shown. The passage comes first, so that both roles share its computation."""

from spicegym.rewards.answers.question import Question

_CHALLENGE = """\
Write one question that this passage answers{rule}. Reply with "Question:", then "Answer:" \
and a few words, a number or an expression. For multiple choice, list options A) to D)."""


def challenger_prompt(passage: str, open_book: bool) -> str:
    rule = "" if open_book else ", for someone who cannot see it"
    return f"Passage: {passage}\n\n{_CHALLENGE.format(rule=rule)}"


def reasoner_prompt(passage: str, question: Question) -> str:
    """Without a passage, the book is closed and there is more to work out."""
    if passage:
        return f'Passage: {passage}\n\nReply with "Answer:" and a short answer.\nQuestion: {question.shown()}'
    return f"Question: {question.shown()}\n\nThink it through, then put a short answer in \\boxed{{}}."
