"""A reply's sentences: which one it closes on, and which part of a sentence is what it states."""

import re
from collections.abc import Sequence

from spicegym.corpus.splitter import sentences
from spicegym.text import keys

HEDGE = re.compile(r"(?i)\b(?:or|maybe|perhaps|possibly|alternatively|either|also|could|might)\b")
REVISION = re.compile(
    r"(?i)\b(?:wait|actually|mistake|wrong|error|oops|sorry|no|correct\w*|but|however|instead|re-?check\w*"
    r"|final\w*|therefore|thus|hence|so|then)\b"
)
_DOUBT = re.compile(r"(?i)\b(?:not|wrong|incorrect|mistake|doubt|unlikely|tempting)\b|n['’]t\b")
_SECOND_THOUGHT = re.compile(
    r"(?i)\b(?:wait|actually|mistake|oops|sorry|however|instead|maybe|perhaps"
    r"|(?:may|might|could) (?:also )?be)\b"
)
_DISPLAY = re.compile(
    r"(?s)\$\$.{1,2000}?\$\$|\\\[.{1,2000}?\\\]|"
    r"\\begin\{.{1,2000}?\\end\{|\[\s{0,9}\[.{1,500}?\]\s{0,9}\]"
)
_LEAD_IN = re.compile(r"(?i)([:：]\**|\bis|\bare|\banswer\**) {0,9}\r?\n(?!\s*(?:A:|####))\s*")
# To the splitter, the B of "It is B. Wait" is an initial, and "no." and the unit of "5 m." are abbreviations.
_SHORT_ANSWER = re.compile(
    r"\b[A-Z]\.(?= (?:Wait|Actually|Or|Maybe|Perhaps|No|Sorry|Oops|Therefore|Hence|Answer|Final|Let)\b)"
    r"|(?:\b[Nn]o|\d [a-z]{1,3})\.(?= [A-Z])"
)
_INSTRUCTION = re.compile(
    r"(?i)(?:(?:problem|question): )?(?:please )?(?:find|solve|compute|calculate|evaluate|determine|simplify"
    r"|express|write|give|enter|round|convert|put|let(?! me\b)|suppose|what|how)\b"
)
_PLEASANTRY = re.compile(
    r"(?i)(?:I )?hope (?:that|this|it)\b|(?:please )?let me know|feel free"
    r"|(?:would|do) you (?:like|want)|\W+$"
)
_MATHEMATICS = re.compile(r"[\d$=<>≤≥\\^]")
_NUMBER = re.compile(r"-?\d+(?:\.\d+)?|\.$")
_ITEM = re.compile(r"[-*•] |\(?(?:[A-Z]|\d\d?)[.)] ")
_REASON = re.compile(r"(?<=\S),? \(?(?:because|since|which|as shown)\b|, (?:who|while|as(?! well))\b")
_PREMISE = re.compile(
    r"(?i)(?:if|since|because|as|given|from|using|solving|dividing|adding|subtracting|multiplying)\b.*?, "
    r"(?![^()\[\]{}]*[)\]}])"
)
_INFERENCE = re.compile(
    r"(?i)(?<=\S)[,;]? (?:and )?(?:then|so(?! that)|therefore|thus|hence|which (?:gives|means)(?: that)?"
    r"|it follows that)\b,?|\\(?:implies|Rightarrow|Longrightarrow|therefore|iff)\b|[⇒⟹∴⇔]|=>"
)
_BOLD = re.compile(r"(?<![\w)*])\*\*(?=\S)([^*\n]{1,400}?)(?<![\s:])\*\*(?![\w:*(])")
_QUOTED = re.compile(r'["“]([^"“”]+)["”] (?!and\b)[a-z][^"“”]*$')
_BEFORE_A_PART = re.compile(
    r"(?i)(?:[-+*/^=<>≤≥×÷$€£;]|\\[a-z]+|(?<!\bso)(?<!thus)(?<!fore)(?<!hence)(?<!\bthen)(?<!\bwell),"
    r"|\b(?:than|least|most|before|after|over|under|to|and|minus|negative|twice|plus|times)"
    r"|(?<!total )(?<!sum )(?<!cost )(?<!speed )(?<!area )(?<!value )(?<!made )\bof)\s*$"
)
_AFTER_A_PART = re.compile(r"\s*[-+*/^=<>≤≥×÷;]|,? and\b|, (?:\*|\d|[A-Z]|as well)|['’]s")
_NEXT_WORD = re.compile(
    r"[^\s.,;!?]*(?: (?!(?:is|are|was|were|in|on|at|to|of|for|by|with|from|each|every|when)\b)[^\s.,;!?]+)?"
)
_FONT = re.compile(r"\\(?:text(?:bf|it|rm)?|math(?:rm|bf|it|sf))\s?\{([^{}]*)\}")
_BARE_WORDS = 4


def lines_of(text: str) -> list[list[str]]:
    """Each line's sentences. A displayed formula is on one line, and on that of the words that lead to it."""
    text = _LEAD_IN.sub(r"\1 ", _DISPLAY.sub(lambda display: " ".join(display[0].split()), text))
    lines = (sentences(_SHORT_ANSWER.sub("\\g<0>\n\n", line)) for line in text.split("\n"))
    return [line for line in lines if line]


def is_task(sentence: str) -> bool:
    return sentence.rstrip("$* ").endswith("?") or bool(_INSTRUCTION.match(sentence))


def closing(said: Sequence[str], maths: bool, question: str) -> list[str]:
    """The sentence that a reply with no marked answer rests on, after its rival if it has one."""
    said = list(said)
    while len(said) > 1 and _PLEASANTRY.match(said[-1]):
        said.pop()
    if not said or is_task(said[-1]) or any(is_task(s) for s in said[-2:] if s.endswith("?") and maths):
        return []
    if not maths and (explained := _explained_afterwards(said)):
        return [explained]
    if len(said) > 1 and _answers_first(said, question):
        return said[:1]
    while maths and len(said) > 1 and not _MATHEMATICS.search(said[-1]):
        if _DOUBT.search(said.pop()):
            return []
    if is_task(said[-1]):
        return []
    return said[-2:] if len(said) > 1 and _are_alike(said[-2], said[-1], maths) else said[-1:]


def _explained_afterwards(said: Sequence[str]) -> str | None:
    """The only sentence with bold in it, or else a bare opening, if all that follows explains it."""
    bold = [place for place, sentence in enumerate(said) if _BOLD.search(sentence)]
    is_heading = bool(bold) and bold[0] > 0 and bool(_BOLD.fullmatch(said[bold[0]]))
    if len(bold) == 1 and not is_heading:
        place = bold[0]
    elif _is_bare(said[0]) and not re.match(r"(?i)\W*(?:let|ok|okay|sure|well|hmm|step|here)\b|#", said[0]):
        place = 0
    else:
        return None
    return said[place] if _only_explains(said[place + 1 :]) else None


def _answers_first(said: Sequence[str], question: str) -> bool:
    """Whether the opening takes up the question's words, and nothing after it does so as much."""
    asked = {word for word in keys(question) if len(word) > 3}
    first, *rest = (len(asked.intersection(keys(sentence))) for sentence in said)
    is_worked = any("=" in sentence for sentence in said[1:])
    return 2 * first >= len(asked) and first > max(rest) and not is_worked and _only_explains(said[1:])


def _only_explains(rest: Sequence[str]) -> bool:
    # The last may be bare only because the token limit cut it.
    whole = [
        sentence for sentence in rest if len(rest) == 1 or sentence[-1] in ".!?。" or sentence != rest[-1]
    ]
    doubts = (_is_bare(s) or _ITEM.match(s) or HEDGE.match(s) or _SECOND_THOUGHT.search(s) for s in whole)
    return bool(rest) and not re.match(r"(?i)(?:so|therefore|thus|hence|but)\b", rest[-1]) and not any(doubts)


def _is_bare(sentence: str) -> bool:
    return len(sentence.split()) <= _BARE_WORDS and not re.search(r"\b(?:is|are|was|has|had)\b", sentence)


def _are_alike(earlier: str, last: str, maths: bool) -> bool:
    """Two guesses in a row have one shape."""
    if HEDGE.match(last) or _NUMBER.sub("", earlier) == _NUMBER.sub("", last):
        return True
    if maths:
        return False
    listed = _ITEM.match(earlier) and _ITEM.match(last)
    shared = earlier.split()[:-1] == last.split()[:-1]
    return bool(listed or shared or (_is_bare(earlier) and _is_bare(last) and not earlier.endswith("?")))


def conclusion(sentence: str, maths: bool) -> str:
    """The B of "If A, then B" or "A, so B", where A is mathematics. Several conditions make a definition."""
    if len(re.findall(r"(?i)\b(?:if|otherwise|first)\b", sentence)) > sentence.lower().startswith("if "):
        return sentence
    step = [_PREMISE.match(sentence), *_INFERENCE.finditer(sentence)][-1]
    if not step or not re.search(r"[=<>≤≥]|\\[lg]e", premise := sentence[: step.start() or step.end()]):
        return sentence
    if HEDGE.match(premise) or not (rest := sentence[step.end() :].strip()):
        return sentence
    # "x = 2, so we are done" has its result first.
    is_remark = step.start() and not (_MATHEMATICS.search(rest) or _DOUBT.search(rest) or "no " in rest)
    return premise if is_remark and re.match(r"(?:we|the|it|this|that)\b", rest) and maths else rest


def core(statement: str, maths: bool) -> str:
    """What is in bold or in quotes, or else the statement without the reason that it gives."""
    if bold := _only_bold(statement, maths):
        return bold
    is_sure = not (maths or HEDGE.search(statement) or _DOUBT.search(statement))
    quoted = _QUOTED.match(statement) if is_sure else None
    return quoted[1] if quoted else _without_reason(statement)


def _only_bold(statement: str, maths: bool) -> str | None:
    """With a number's unit. None if it is one item of a list, or the words around it doubt or change it."""
    bolds = [*_BOLD.finditer(statement)]
    if len(bolds) != 1 or (maths and not _MATHEMATICS.search(bolds[0][1])):
        return None
    bold = bolds[0]
    before, after = statement[: bold.start()], _without_reason(statement[bold.end() - 1 :])[1:]
    if _BEFORE_A_PART.search(before) or _AFTER_A_PART.match(after) or re.match(r"\$?-?[\d.]+\$?,", before):
        return None
    if HEDGE.search(f"{before} {after}") or _DOUBT.search(f"{before} {after}"):
        return None
    unit = _NEXT_WORD.match(after) if bold[1][-1].isdigit() else None
    return bold[1] + (unit[0] if unit else "")


def _without_reason(statement: str) -> str:
    reason = _REASON.search(statement)
    doubts = r"\b(?:maybe|perhaps|could (?:also )?be|might|is wrong|is also)\b|, or\b"
    return statement[: reason.start()] if reason and not re.search(doubts, statement) else statement


def without_stray_emphasis(sentence: str, start: int) -> str:
    """What follows a label, less the half of a pair of marks that opened before it."""
    said = sentence[start:].strip(" :")
    if sentence[:start].count("**") % 2:
        said = said.replace("**", "", 1)
    return said.strip(" :")


def without_fonts(text: str) -> str:
    return _FONT.sub(r"\1", _FONT.sub(r"\1", text))
