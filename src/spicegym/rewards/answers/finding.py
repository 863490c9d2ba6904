"""Finding the answer that a reply commits to. The reference plays no part, so a reply is one guess."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from spicegym.rewards.math.notation import closing_brace
from spicegym.text import as_number, keys, sentences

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
    lines = _lines_of(_CALCULATOR_NOTE.sub("", reply[-WINDOW:]))
    if len(reply) > WINDOW and lines:
        lines[0] = lines[0][1:]  # The window cut this sentence.
    if announced := _announced(lines, maths):
        return announced
    closing = _closing([sentence for line in lines for sentence in line], maths, question)
    cores = (_core(_conclusion(sentence, maths), maths) for sentence in closing)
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
        return without_fonts(answer.written or answer.text)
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
    elif not maths and (later := _announced(_lines_of(rest), maths)) and later.written:
        revised = _REVISION.search(rest) or _WORKING.search(boxed) or len(rest) > 2 * _NEAR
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
    return same_lead_in or bool(_HEDGE.search(between) or not _REVISION.search(between))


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
            said = _without_stray_emphasis(sentence, marker.end()) if marker else ""
            said = said.removesuffix("}").strip('" ') if marker and sentence.startswith('{"') else said
            if marker and said.strip("*.$ "):
                rivals = _are_rivals(between + sentence[: marker.end()], before=lead_in)
                if marker[0] in ("####", "A:"):  # A data set's own marker outranks the prose before it.
                    rivals = rivals and lead_in == marker[0]
                lead_in, statement, between = sentence[: marker.end()], said, ""
                candidates = [*(candidates if rivals else []), _core(said, maths)]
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
    return marker if marker and ((is_label and not maths) or not _is_task(sentence)) else None


# A reply's sentences: which one it closes on, and which part of a sentence is what it states.


_HEDGE = re.compile(r"(?i)\b(?:or|maybe|perhaps|possibly|alternatively|either|also|could|might)\b")
_REVISION = re.compile(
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


def _lines_of(text: str) -> list[list[str]]:
    """Each line's sentences. A displayed formula is on one line, and on that of the words that lead to it."""
    text = _LEAD_IN.sub(r"\1 ", _DISPLAY.sub(lambda display: " ".join(display[0].split()), text))
    lines = (sentences(_SHORT_ANSWER.sub("\\g<0>\n\n", line)) for line in text.split("\n"))
    return [line for line in lines if line]


def _is_task(sentence: str) -> bool:
    return sentence.rstrip("$* ").endswith("?") or bool(_INSTRUCTION.match(sentence))


def _closing(said: Sequence[str], maths: bool, question: str) -> list[str]:
    """The sentence that a reply with no marked answer rests on, after its rival if it has one."""
    said = list(said)
    while len(said) > 1 and _PLEASANTRY.match(said[-1]):
        said.pop()
    if not said or _is_task(said[-1]) or any(_is_task(s) for s in said[-2:] if s.endswith("?") and maths):
        return []
    if not maths and (explained := _explained_afterwards(said)):
        return [explained]
    if len(said) > 1 and _answers_first(said, question):
        return said[:1]
    while maths and len(said) > 1 and not _MATHEMATICS.search(said[-1]):
        if _DOUBT.search(said.pop()):
            return []
    if _is_task(said[-1]):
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
    doubts = (_is_bare(s) or _ITEM.match(s) or _HEDGE.match(s) or _SECOND_THOUGHT.search(s) for s in whole)
    return bool(rest) and not re.match(r"(?i)(?:so|therefore|thus|hence|but)\b", rest[-1]) and not any(doubts)


def _is_bare(sentence: str) -> bool:
    return len(sentence.split()) <= _BARE_WORDS and not re.search(r"\b(?:is|are|was|has|had)\b", sentence)


def _are_alike(earlier: str, last: str, maths: bool) -> bool:
    """Two guesses in a row have one shape."""
    if _HEDGE.match(last) or _NUMBER.sub("", earlier) == _NUMBER.sub("", last):
        return True
    if maths:
        return False
    listed = _ITEM.match(earlier) and _ITEM.match(last)
    shared = earlier.split()[:-1] == last.split()[:-1]
    return bool(listed or shared or (_is_bare(earlier) and _is_bare(last) and not earlier.endswith("?")))


def _conclusion(sentence: str, maths: bool) -> str:
    """The B of "If A, then B" or "A, so B", where A is mathematics. Several conditions make a definition."""
    if len(re.findall(r"(?i)\b(?:if|otherwise|first)\b", sentence)) > sentence.lower().startswith("if "):
        return sentence
    step = [_PREMISE.match(sentence), *_INFERENCE.finditer(sentence)][-1]
    if not step or not re.search(r"[=<>≤≥]|\\[lg]e", premise := sentence[: step.start() or step.end()]):
        return sentence
    if _HEDGE.match(premise) or not (rest := sentence[step.end() :].strip()):
        return sentence
    # "x = 2, so we are done" has its result first.
    is_remark = step.start() and not (_MATHEMATICS.search(rest) or _DOUBT.search(rest) or "no " in rest)
    return premise if is_remark and re.match(r"(?:we|the|it|this|that)\b", rest) and maths else rest


def _core(statement: str, maths: bool) -> str:
    """What is in bold or in quotes, or else the statement without the reason that it gives."""
    if bold := _only_bold(statement, maths):
        return bold
    is_sure = not (maths or _HEDGE.search(statement) or _DOUBT.search(statement))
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
    if _HEDGE.search(f"{before} {after}") or _DOUBT.search(f"{before} {after}"):
        return None
    unit = _NEXT_WORD.match(after) if bold[1][-1].isdigit() else None
    return bold[1] + (unit[0] if unit else "")


def _without_reason(statement: str) -> str:
    reason = _REASON.search(statement)
    doubts = r"\b(?:maybe|perhaps|could (?:also )?be|might|is wrong|is also)\b|, or\b"
    return statement[: reason.start()] if reason and not re.search(doubts, statement) else statement


def _without_stray_emphasis(sentence: str, start: int) -> str:
    """What follows a label, less the half of a pair of marks that opened before it."""
    said = sentence[start:].strip(" :")
    if sentence[:start].count("**") % 2:
        said = said.replace("**", "", 1)
    return said.strip(" :")


def without_fonts(text: str) -> str:
    return _FONT.sub(r"\1", _FONT.sub(r"\1", text))
