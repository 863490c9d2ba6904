"""Finding the answer that a reply commits to. The reference plays no part, so a reply is one guess."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from spicegym.rewards.answers import statements
from spicegym.rewards.answers.statements import HEDGE, REVISION
from spicegym.rewards.math.braces import closing_brace
from spicegym.text import as_number

WINDOW = 8000
"""How many characters around the end of a reply, or around its last box, are read."""
_NEAR = 80
_MAX_BOXES = 30

_BOX = re.compile(r"\\(?:boxed|fbox)\s{0,20}\{")
_UNBRACED_BOX = re.compile(r"\\boxed +([\w.-]*\w)")
_TAGGED = re.compile(r"<answer>([^<]*(?:<(?!/?answer>)[^<]*)*)</answer>")
_CALCULATOR_NOTE = re.compile(r"<<[^<>\n]{1,200}>>|<\|\w{1,20}\|>|</s>")
_VERB = r"(?:is|(?:would|will|should|must) be|seems to be|ist|lautet|est|es)\b"
_NOUN = (
    "".join(
        f"(?<!{word} )"
        for word in ("this", "that", "wrong", "incorrect", "of the", "verify the", "check the")
    )
    + r"\b(?:answer|antwort|réponse|respuesta)|\b(?:correct|best|right|final) (?:option|choice)|^[#* ]*ans"
)
_HOW_IT_IS_KNOWN = r" (?:found|obtained|based|derived|calculated|supported|stated|mentioned) (?!to be|as )"
_ANNOUNCEMENT = re.compile(
    rf"(?i:(?:{_NOUN})\b(?: to [^.:=]{{1,60}}?)?[*_\" ]{{0,4}}(?:{_VERB}(?!{_HOW_IT_IS_KNOWN})|[:：=]|[-–—] )"
    r"|^[#* ]*final answer\b|答案[是为為:：]+)"
    r"(?:[:*]{0,3} ?(?i:(?:the )?(?:final |correct )?answer(?: is\b|:)))?|^####(?= ?[-$\d\\(])"
)
_GSM8K_MARK = re.compile("^A:")
_AFTERTHOUGHT = re.compile(
    r"(?i)(?:[\s$.,(]|\\[)\]]){0,9}(?:or|maybe|perhaps|possibly|alternatively"
    r"|(?:but )?it (?:could|may|might)(?: also)? be|(?:however|but)(?=,? \S+ is also))\b,?"
    r"(?: (?:maybe|perhaps|possibly|it is|it could be))? *"
    r"(?=(?P<formula>(?:\\\(|\$)?-?(?:\d|\\[a-z]|[a-z]\b))?)"
    r"(?P<rival>[^\n]{1,80}?)\)?(?:\.\s|\.?$|\n)"
)
_RETRACTION = re.compile(r"(?i)(?:but )?(?:wait|actually|sorry|oops|correction|no)[,:!]|Actually\b")
# Only of the answer itself: "x cannot be 3" and "B is false" may be just what was asked.
_DENIED = re.compile(
    r"(?i)(?:\b(?:answer|result|it) (?:is not|isn['’]t)[\s$*:(\[\\]{1,8}(?:boxed|fbox)\b"
    r"|\b(?:not true|false|a myth) that (?:the )?(?:final )?answer\b)"
    r"(?![^\n]*?(?:\\boxed|\banswer\b|\bbut\b))[^\n]{0,200}\s*\Z"
    r"|(?:\b(?:that|that answer|this answer)|\}\$?) is (?:wrong|not (?:right|correct|the answer))[\s.!*]*\Z"
)
_WORKING = re.compile(r"[=≈]|\\approx")
_YES_OR_NO = re.compile(
    r"(?i)[\W_]*(?:(?:final )?(?:verdict|answer)[\W_]*)?(yes|no)\b"
    r"(?![ /]+(?:or +)?(?:yes\b|no\b(?! \w))|-\w| doubt)"
)


@dataclass(frozen=True)
class Answer:
    candidates: tuple[str, ...]
    """What it ends on, after any rivals that it leaves standing."""
    sentence: str
    """The statement that the last was cut from."""
    written: str = ""
    """All of the box, of the tags, or of the line after `Answer:`. Empty for any other answer."""
    is_marked: bool = True
    """Whether the reply says that this is its answer."""

    @property
    def text(self) -> str:
        return ", ".join(self.candidates)


def find_answer(reply: str, *, maths: bool = False, question: str = "") -> Answer | None:
    """Boxed, tagged, announced, or else the closing statement. With `maths`, one that holds mathematics."""
    reply = reply.rpartition("</think>")[2]
    if "<think>" in reply or _DENIED.search(reply[-WINDOW:]):
        return None
    box, tag = max(reply.rfind("\\boxed"), reply.rfind("\\fbox")), reply.rfind("<answer>")
    if tag > box and (
        box < 0 or ("</answer>" in reply[tag:] and (not maths or re.search(r"\d", reply[tag:])))
    ):
        return _tagged(reply[max(0, tag - WINDOW) :])
    if box >= 0:
        return _boxed(reply[max(0, box - WINDOW) : box + WINDOW], maths)
    lines = statements.lines_of(_CALCULATOR_NOTE.sub("", reply[-WINDOW:]))
    if len(reply) > WINDOW and lines:
        lines[0] = lines[0][1:]  # The window cut this sentence.
    if announced := _announced(lines, maths):
        return announced
    closing = statements.closing([sentence for line in lines for sentence in line], maths, question)
    cores = (statements.core(statements.conclusion(sentence, maths), maths) for sentence in closing)
    return _answer(cores, closing[-1], is_marked=False) if closing else None


def final_answer(reply: str, *, maths: bool = False) -> str:
    """As text: empty if there is none, and a list if there are rivals."""
    answer = find_answer(reply, maths=maths)
    return answer.text if answer else ""


def exact_answer(reply: str) -> str:
    """For a checker of its own, to which a grid or a sentence may be the answer, and every sign may count."""
    if (answer := find_answer(reply)) is None:
        return ""
    if answer.is_marked and (len(answer.candidates) > 1 or as_number(answer.text) is not None):
        return answer.text
    if answer.is_marked or "**" in answer.sentence:
        return statements.without_fonts(answer.written or answer.text)
    return reply.rpartition("</think>")[2].strip()


def reference_answer(text: str) -> str:
    """The answer of a worked solution in GSM8K's or MATH's style. Any other text is its own answer."""
    if "####" in text:
        return text.rpartition("####")[2].strip()
    boxed = _boxed(text[-WINDOW:], maths=True) if "box" in text else None
    return boxed.text if boxed else text.strip()


def last_boxed(text: str) -> str | None:
    r"""The contents of the last `\boxed{...}`, or None if there is none or it is never closed."""
    start = max((box.end() for box in _BOX.finditer(text)), default=None)
    end = None if start is None else closing_brace(text, start)
    return None if end is None else text[start:end].strip()


def yes_or_no(text: str) -> bool | None:
    """The one that opens the text. An echo of the choice, as in "yes or no", is neither."""
    found = _YES_OR_NO.match(text)
    return found[1].lower() == "yes" if found else None


def _answer(
    candidates: Iterable[str], sentence: str, written: str = "", *, is_marked: bool = True
) -> Answer | None:
    distinct = tuple(dict.fromkeys(candidate.strip() for candidate in candidates))
    return Answer(distinct, sentence.strip(), written.strip(), is_marked) if any(distinct) else None


def _tagged(text: str) -> Answer | None:
    if "</answer>" not in text.rpartition("<answer>")[2]:
        return None
    spans = [(tag.start(), tag.start(1), tag.end(1), tag.end()) for tag in _TAGGED.finditer(text)]
    candidates = _with_rivals(text, spans)
    return _answer(candidates, candidates[-1], candidates[-1])


def _boxed(text: str, maths: bool) -> Answer | None:
    text = _UNBRACED_BOX.sub(r"\\boxed{\1}", text)
    spans: list[tuple[int, int, int, int]] = []
    end = None
    for box in list(_BOX.finditer(text))[-_MAX_BOXES:]:
        if not spans or box.start() >= spans[-1][3]:
            end = closing_brace(text, box.end())
            spans += [] if end is None else [(box.start(), box.end(), end, end + 1)]
    if end is None:
        return None
    candidates, rest = _with_rivals(text, spans), text[end + 1 :]
    boxed = candidates[-1]
    if rival := _afterthought(rest, maths):
        candidates.append(rival)
    elif not maths and (later := _announced(statements.lines_of(rest), maths)) and later.written:
        revised = REVISION.search(rest) or _WORKING.search(boxed) or len(rest) > 2 * _NEAR
        return _answer([*([] if revised else candidates), *later.candidates], later.sentence, later.written)
    return _answer(candidates, boxed, boxed)


def _with_rivals(text: str, spans: Sequence[tuple[int, int, int, int]]) -> list[str]:
    """The last span's contents, after those just before it that it does not revise."""
    start, first, last, _ = spans[-1]
    candidates = [text[first:last]]
    for earlier, first, last, end in reversed(spans[:-1]):
        if not _are_rivals(text[end:start], before=text[max(0, earlier - _NEAR) : earlier]):
            break
        if first < last:
            candidates.insert(0, text[first:last])
        start = earlier
    return candidates


def _are_rivals(between: str, before: str = "") -> bool:
    """Whether the later of two answers stands beside the earlier, and neither revises it nor uses it."""
    if len(between) > _NEAR:
        return False
    same_lead_in = before.endswith(between.lstrip("$.,\\)] \n"))
    return same_lead_in or bool(HEDGE.search(between) or not REVISION.search(between))


def _afterthought(text: str, maths: bool) -> str | None:
    found = _AFTERTHOUGHT.match(text)
    return found["rival"] if found and (found["formula"] or not maths) else None


def _announced(lines: Sequence[Sequence[str]], maths: bool) -> Answer | None:
    """What follows "the answer is" and its like."""
    candidates: list[str] = []
    between = lead_in = statement = written = ""
    for line in lines:
        for place, sentence in enumerate(line):
            marker = _marker(sentence, maths)
            said = statements.without_stray_emphasis(sentence, marker.end()) if marker else ""
            said = said.removesuffix("}").strip('" ') if marker and sentence.startswith('{"') else said
            if marker and said.strip("*.$ "):
                rivals = _are_rivals(between + sentence[: marker.end()], before=lead_in)
                if marker[0] in ("####", "A:"):  # A data set's own marker outranks the prose before it.
                    rivals = rivals and lead_in == marker[0]
                lead_in, statement, between = sentence[: marker.end()], said, ""
                candidates = [*(candidates if rivals else []), statements.core(said, maths)]
                is_label = marker[0].endswith((":", "："))
                written = " ".join([said, *line[place + 1 : place + 20]]) if is_label else ""
            elif candidates and not between and (rival := _afterthought(sentence, maths)):
                candidates.append(rival)
            elif _RETRACTION.match(sentence):
                candidates = []
            else:
                between += sentence
    return _answer((candidate.rstrip(". ") for candidate in candidates), statement, written)


def _marker(sentence: str, maths: bool) -> re.Match[str] | None:
    marker = _ANNOUNCEMENT.search(sentence) or (_GSM8K_MARK.match(sentence) if maths else None)
    is_label = marker and marker[0].endswith(":") and not sentence[: marker.start()].strip("#* ")
    return marker if marker and ((is_label and not maths) or not statements.is_task(sentence)) else None
