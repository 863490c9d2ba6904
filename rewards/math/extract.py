"""Finding the final answer in a whole reply."""

import re

WINDOW = 8000
"""How many characters around the end of a reply, or around its last box, are read."""
_NEAR = 80
_MAX_BOXES = 30

_BOX = re.compile(r"\\(?:boxed|fbox)\s{0,20}\{")
_BRACE = re.compile(r"\\.|[{}]", re.DOTALL)
_UNBRACED_BOX = re.compile(r"\\boxed +([\w.-]*\w)")
_TAGGED = re.compile(r"<answer>([^<]*(?:<(?!/?answer>)[^<]*)*)</answer>")
_CALCULATOR_NOTE = re.compile(r"<<[^<>\n]{1,200}>>|<\|\w{1,20}\|>|</s>")
_DISPLAY = re.compile(
    r"(?s)\$\$.{1,2000}?\$\$|\\\[.{1,2000}?\\\]|"
    r"\\begin\{.{1,2000}?\\end\{|\[\s{0,9}\[.{1,500}?\]\s{0,9}\]"
)
_LEAD_IN = re.compile(r"(?i)(:\**|\bis|\bare|\banswer\**) {0,9}\n(?!\s*(?:A:|####))\s*")
_SENTENCE_END = re.compile(r"\n|(?<=[.?!])(?<!\.\.)(?<!\b[A-Z]\.)(?<!\\right\.)\s+(?=[A-Z])")
_ANNOUNCEMENT = re.compile(
    r"(?i:\banswer\b(?: to [^.:=]{1,60}?)?[* ]{0,4}(?:is\b|would be\b|will be\b|:|=)|^[#* ]*final answer\b)"
    r"(?:[:*]{0,3} ?(?i:the final answer is\b))?|^####(?= ?[-$\d\\(])|^A:"
)
_AFTERTHOUGHT = re.compile(
    r"(?i)(?:[\s$.,(]|\\[)\]]){0,9}(?:or|maybe|perhaps|possibly|alternatively)\b,?"
    r"(?: (?:maybe|perhaps|possibly|it is|it could be))? *((?:\\\(|\$)?-?(?:\d|\\[a-z]|[a-z]\b)[^\n]{0,80}?)"
    r"\)?(?:\.\s|\.?$|\n)"
)
_HEDGE = re.compile(r"(?i)\b(?:or|maybe|perhaps|possibly|alternatively|either|also|could|might)\b")
_REVISION = re.compile(
    r"(?i)\b(?:wait|actually|mistake|wrong|error|oops|sorry|no|correct\w*|but|however|instead|re-?check\w*"
    r"|final\w*|therefore|thus|hence|so|then)\b"
)
_RETRACTION = re.compile(r"(?i)(?:but )?(?:wait|actually|sorry|oops|correction|no)[,:!]")
_DOUBT = re.compile(r"(?i)\b(?:not|wrong|incorrect|mistake)\b|n't\b")
_REASON = re.compile(r"(?<=\S),? \(?(?:because|since|which|as shown)\b")
_INSTRUCTION = re.compile(
    r"(?i)(?:(?:problem|question): )?(?:please )?(?:find|solve|compute|calculate|evaluate|determine|simplify"
    r"|express|write|give|enter|round|convert|put|let|suppose|what|how)\b"
)
_MATHEMATICS = re.compile(r"[\d$=<>≤≥\\^]")
_NUMBER = re.compile(r"-?\d+(?:\.\d+)?|\.$")


def closing_brace(text: str, start: int) -> int | None:
    """The index of the brace that closes the group whose contents begin at `start`."""
    depth = 1
    for brace in _BRACE.finditer(text, start):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if depth == 0:
            return brace.start()
    return None


def last_boxed(text: str) -> str | None:
    r"""The contents of the last `\boxed{...}`, or None if there is none or it is never closed."""
    start = max((box.end() for box in _BOX.finditer(text)), default=None)
    end = None if start is None else closing_brace(text, start)
    return None if end is None else text[start:end].strip()


def reference_answer(text: str) -> str:
    """The answer of a worked solution in GSM8K's or MATH's style. Any other text is its own answer."""
    if "####" in text:
        return text.rpartition("####")[2].strip()
    return _boxed_answer(text[-WINDOW:]) or text.strip()


def final_answer(reply: str) -> str | None:
    """The answer that a reply ends on. Rival candidates come back together, as a list."""
    reply = reply.rpartition("</think>")[2]
    if "<think>" in reply:
        return None
    last_box = max(reply.rfind("\\boxed"), reply.rfind("\\fbox"))
    if last_box >= 0:
        return _boxed_answer(reply[max(0, last_box - WINDOW) : last_box + WINDOW])
    text = _CALCULATOR_NOTE.sub("", reply[-WINDOW:])
    if tagged := _TAGGED.findall(text):
        return _listed(tagged)
    sentences = _sentences(text)
    if len(reply) > WINDOW:
        sentences = sentences[1:]  # The window cut the first one.
    return _announced_answer(sentences) or _closing_statement(sentences)


def _listed(candidates: list[str]) -> str | None:
    return ", ".join(dict.fromkeys(candidate.strip() for candidate in candidates)) or None


def _boxed_answer(text: str) -> str | None:
    """The last box, with the boxes just before it that it does not revise."""
    text = _UNBRACED_BOX.sub(r"\\boxed{\1}", text)
    spans: list[tuple[int, int, int]] = []
    end = None
    for box in list(_BOX.finditer(text))[-_MAX_BOXES:]:
        if not spans or box.start() > spans[-1][2]:
            end = closing_brace(text, box.end())
            spans += [] if end is None else [(box.start(), box.end(), end)]
    if end is None:
        return None
    start, first, last = spans.pop()
    candidates = [text[first:last]]
    if afterthought := _AFTERTHOUGHT.match(text, last + 1):
        candidates.append(afterthought[1])
    for earlier, first, last in reversed(spans):
        if not _are_rivals(text[last + 1 : start], before=text[max(0, earlier - _NEAR) : earlier]):
            break
        if first < last:
            candidates.insert(0, text[first:last])
        start = earlier
    return _listed(candidates)


def _are_rivals(between: str, before: str = "") -> bool:
    """Whether the later of two answers stands beside the earlier, and neither revises it nor uses it."""
    if len(between) > _NEAR:
        return False
    same_lead_in = before.endswith(between.lstrip("$.,\\)] \n"))
    return same_lead_in or bool(_HEDGE.search(between) or not _REVISION.search(between))


def _sentences(text: str) -> list[str]:
    text = _DISPLAY.sub(lambda display: " ".join(display[0].split()), text)
    text = _LEAD_IN.sub(r"\1 ", text)
    return [sentence.strip() for sentence in _SENTENCE_END.split(text) if sentence.strip()]


def _announced_answer(sentences: list[str]) -> str | None:
    """What follows "the answer is" and its like."""
    candidates: list[str] = []
    between = lead_in = ""
    for sentence in sentences:
        marker = None if _is_task(sentence) else _ANNOUNCEMENT.search(sentence)
        answer = sentence[marker.end() :].strip(" :") if marker else ""
        if marker and answer.strip("*.$ "):
            rivals = _are_rivals(between + sentence[: marker.end()], before=lead_in)
            if marker[0] in ("####", "A:"):  # A data set's own marker outranks the prose before it.
                rivals = rivals and lead_in == marker[0]
            lead_in = sentence[: marker.end()]
            candidates, between = [*(candidates if rivals else []), _REASON.split(answer)[0]], ""
        elif candidates and not between and (afterthought := _AFTERTHOUGHT.match(sentence)):
            candidates.append(afterthought[1])
        elif _RETRACTION.match(sentence):
            candidates = []
        else:
            between += sentence
    return _listed([candidate.rstrip(". ") for candidate in candidates])


def _closing_statement(sentences: list[str]) -> str | None:
    """The last sentence with mathematics in it, or else a reply of one sentence."""
    if (
        not sentences
        or _is_task(sentences[-1])
        or any(_is_task(s) for s in sentences[-2:] if s.endswith("?"))
    ):
        return None
    while len(sentences) > 1 and not _MATHEMATICS.search(sentences[-1]):
        if _DOUBT.search(sentences[-1]):
            return None
        sentences = sentences[:-1]
    *earlier, last = sentences
    if _is_task(last):
        return None
    if earlier and (_HEDGE.match(last) or _NUMBER.sub("", earlier[-1]) == _NUMBER.sub("", last)):
        return _listed([earlier[-1].rstrip("."), last.rstrip(".")])
    return _REASON.split(last)[0]


def _is_task(sentence: str) -> bool:
    return sentence.rstrip("$* ").endswith("?") or bool(_INSTRUCTION.match(sentence))
