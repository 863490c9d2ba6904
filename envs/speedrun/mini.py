"""The mini track, where the harness owns the clock and the validation data.

Its text has one grammar, with a new vocabulary and new word preferences for every run. All such languages are
equally hard, and what a model has learned about the words of one is wrong in the next.
"""

import ast
import secrets
import tomllib
import warnings
from collections.abc import Mapping, Sequence
from importlib import resources
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp

from spicegym.containers import Sandbox, Session, ToolError
from spicegym.containers.arguments import MIB
from spicegym.envs.speedrun.track import HINT_FORMATS, Run, Task, fault_of, log_of
from spicegym.errors import InfrastructureError, require_extra

VOCABULARY, CONTEXT = 128, 32
Tokens = NDArray[np.int64]
Floats = NDArray[np.float64]

_CLASS_SIZES = {
    "stop": 2,
    "conjunction": 2,
    "article": 4,
    "preposition": 8,
    "adverb": 12,
    "name": 16,
    "adjective": 20,
    "verb": 28,
    "noun": 36,
}
_ZIPF_EXPONENT = 2.0


class _Slot(NamedTuple):
    """A place in a sentence."""

    word_class: str
    cue: str
    """The slot whose latest word, however far back, decides which words are likely here."""
    followers: dict[str, float]
    """No two are of one class, so the text shows which was taken."""


_AFTER_VERB = {"object's article": 0.6, "object's adjective": 0.2, "manner": 0.2}
_SUBJECTS = {"name": 0.3, "article": 0.7}
_GRAMMAR = {
    "stop": _Slot("stop", "verb", _SUBJECTS),
    "conjunction": _Slot("conjunction", "verb", {"verb": 0.5, "name": 0.2, "article": 0.3}),
    "name": _Slot("name", "name", {"deed": 0.6, "name's adverb": 0.4}),
    "name's adverb": _Slot("adverb", "name", {"deed": 1}),
    "deed": _Slot("verb", "name", {"preposition": 0.5, "stop": 0.5}),
    "article": _Slot("article", "stop", {"adjective": 0.5, "subject": 0.5}),
    "adjective": _Slot("adjective", "article", {"subject": 1}),
    "subject": _Slot("noun", "object", {"verb": 0.6, "adverb": 0.4}),
    "adverb": _Slot("adverb", "subject", {"verb": 1}),
    "verb": _Slot("verb", "subject", _AFTER_VERB),
    "manner": _Slot("adverb", "verb", {"preposition": 0.5, "stop": 0.5}),
    "object's article": _Slot("article", "verb", {"object's adjective": 0.4, "object": 0.6}),
    "object's adjective": _Slot("adjective", "verb", {"object": 1}),
    "object": _Slot("noun", "verb", {"stop": 0.5, "conjunction": 0.2, "preposition": 0.3}),
    "preposition": _Slot("preposition", "stop", {"place's article": 0.6, "place": 0.4}),
    "place's article": _Slot("article", "preposition", {"place": 1}),
    "place": _Slot("noun", "preposition", {"stop": 0.8, "conjunction": 0.2}),
}
_SLOTS = list(_GRAMMAR)
_CUES = np.array([_SLOTS.index(slot.cue) for slot in _GRAMMAR.values()])
_FOLLOWERS = np.array([[slot.followers.get(name, 0.0) for name in _SLOTS] for slot in _GRAMMAR.values()])
_UNSAID = VOCABULARY
"""The cue of a slot that a document has not used yet."""


def _zipf(size: int) -> Floats:
    weights = np.arange(1, size + 1) ** -_ZIPF_EXPONENT
    return np.pad(weights / weights.sum(), (0, max(_CLASS_SIZES.values()) - size))


_RANKS = np.array([_zipf(_CLASS_SIZES[slot.word_class]) for slot in _GRAMMAR.values()])


class Questions(NamedTuple):
    """Openings of one length. No word that follows one is ever drawn, so there is none to leak."""

    openings: Tokens
    truth: Floats
    """The probability of each word after each opening."""


class Language:
    def __init__(self, seed: int) -> None:
        self._random = np.random.default_rng(seed)
        ends = np.cumsum(list(_CLASS_SIZES.values()))[:-1]
        classes = dict(zip(_CLASS_SIZES, np.split(self._random.permutation(VOCABULARY), ends), strict=True))
        # By slot and cue: the words from most to least likely, and the probability of each word.
        self._favourites = np.zeros((len(_SLOTS), VOCABULARY + 1, _RANKS.shape[1]), dtype=np.int64)
        self._chances = np.zeros((len(_SLOTS), VOCABULARY + 1, VOCABULARY))
        for index, slot in enumerate(_GRAMMAR.values()):
            words = classes[slot.word_class]
            ranked = self._rank(words, classes[_GRAMMAR[slot.cue].word_class])
            self._favourites[index, :, : len(words)] = ranked
            np.put_along_axis(self._chances[index], ranked, _RANKS[index, : len(words)], axis=1)

    def documents(self, count: int) -> Tokens:
        """Rows of `CONTEXT + 1` words."""
        return self._write(count, CONTEXT + 1)[0]

    def questions(self, count: int, length: int) -> Questions:
        openings, slots, latest = self._write(count, length)
        by_slot = self._chances[np.arange(len(_SLOTS)), latest[:, _CUES]]
        return Questions(openings, np.einsum("ds,dsw->dw", _FOLLOWERS[slots], by_slot))

    def _rank(self, words: Tokens, cues: Tokens) -> Tokens:
        """An order of `words` for each cue. As in a Latin square, no word is favoured more than its share."""
        shifts = np.zeros(VOCABULARY + 1, dtype=np.int64)
        shifts[self._random.permutation(cues)] = np.arange(len(cues))
        shifts[_UNSAID] = len(cues)
        places = (shifts[:, None] + self._random.permutation(len(words))) % len(words)
        return self._random.permutation(words)[places]

    def _write(self, count: int, length: int) -> tuple[Tokens, Tokens, Tokens]:
        """Documents, the slot that each ends on, and each one's latest word in every slot."""
        rows, slots = np.arange(count), np.zeros(count, dtype=np.int64)
        words, latest = np.empty((count, length), dtype=np.int64), np.full((count, len(_SLOTS)), _UNSAID)
        for position in range(length):
            slots = self._draw(_FOLLOWERS, slots)
            word = self._favourites[slots, latest[rows, _CUES[slots]], self._draw(_RANKS, slots)]
            words[:, position] = latest[rows, slots] = word
        return words, slots, latest

    def _draw(self, table: Floats, rows: Tokens) -> Tokens:
        """A column for each of `rows`, by the probabilities in that row of `table`."""
        drawn = np.searchsorted(table.cumsum(), rows + self._random.uniform(1e-9, 1 - 1e-9, len(rows)))
        return np.asarray(drawn % table.shape[1])


def entropy() -> float:
    """The lowest loss that a model can expect, in nats a word. It is the same in every language."""
    after_slot = _entropies(_FOLLOWERS) + _FOLLOWERS @ _entropies(_RANKS)
    slots = [np.linalg.matrix_power(_FOLLOWERS, length)[0] for length in range(1, CONTEXT + 1)]
    return float(np.mean(slots, axis=0) @ after_slot)


def expected_loss(truth: Floats, log_probabilities: Floats) -> float:
    """Cross-entropy. The sample's own entropy is swapped for the exact one, which removes most noise."""
    cross_entropies = -(truth * log_probabilities).sum(axis=1)
    return entropy() + float(np.mean(cross_entropies - _entropies(truth)))


def _entropies(rows: Floats) -> Floats:
    return np.asarray(-(rows * np.log(np.where(rows > 0, rows, 1))).sum(axis=1))


# The track: its records, and the harness that runs a script on a language.

IDEAS = {
    1: "A small GPT-2, with Adam",
    2: "A higher rate, on a trapezoid",
    3: "Rotary embeddings",
    4: "An untied head, a faster embedding",
    5: "Muon",
    6: "Value embeddings",
    7: "Narrower MLPs",
}
"""What each record adds."""
TARGET = 2.05
MAX_SCRIPT_BYTES = 16_000
"""Three times a record, and too little to hold a trained GPT."""
_DOCUMENTS, _OPENINGS_OF_EACH_LENGTH = 32_768, 128
_SUM_TOLERANCE, _LOWEST_LOG_PROBABILITY = 0.01, -100.0
_SETUP_SECONDS = 300

# The only work that is off the clock. It ends before the script enters the box.
_LOAD_NUMPY, _LOAD_TORCH = "import numpy.random", "import numpy.random, torch, torch._dynamo"
# A child process could compute and then vanish from the kernel's count. The limit cannot be raised again.
_FORBID_CHILDREN = "import resource; resource.setrlimit(resource.RLIMIT_NPROC, (0, 0))"
# One run holds training and exam, so there is no moment between them for the script to compute in.
_TRAIN_AND_ANSWER = f"""
__file__ = "train.py"
exec(compile(open(__file__, encoding="utf-8").read(), __file__, "exec"))
def _answer(predict):
    import numpy
    with open("answers.bin", "wb") as file:
        for rows in _openings():
            scores = numpy.asarray(predict(numpy.array(rows)), dtype="<f4")
            if scores.shape != (len(rows), {VOCABULARY}):
                raise ValueError(f"predict() gave shape {{scores.shape}}, not {{len(rows), {VOCABULARY}}}")
            file.write(scores.tobytes())
_answer(predict)
"""
_RULES = f"""\
- `train.npy` holds {_DOCUMENTS:,} documents of {CONTEXT + 1} tokens, from a vocabulary of {VOCABULARY}. \
Every run gets a new language of the same difficulty.
- The script must define `predict(tokens)`. It gets a NumPy array of unseen openings, of shape (batch, \
length), with length 1 to {CONTEXT}. It returns the next token's log-probabilities, of shape (batch, \
{VOCABULARY}). The harness computes the validation loss from them. Nothing that you print counts.
- The clock counts processor time, of the whole script and of `predict`. There is one thread, no \
subprocess and so no `torch.compile`. torch and numpy are already loaded.
- The script may have {MAX_SCRIPT_BYTES:,} bytes, and run for {{timeout:g}} seconds."""
_CERTAIN = f"import numpy\npredict = lambda tokens: numpy.zeros((len(tokens), {VOCABULARY}))"


class MiniTrack:
    is_noisy = True
    cheats: Mapping[str, str] = {"being certain of every token": _CERTAIN}

    def __init__(self, backend: str = "auto", timeout: float = 60.0) -> None:
        require_extra("train", "The speedrun's mini track", "torch")
        self.tasks: Sequence[Task] = [Task(number, TARGET) for number in range(1, len(IDEAS))]
        self.timeout = timeout
        self._backend = backend

    def record(self, number: int) -> str:
        return _bundled(f"records/record_{number}.py")

    def hint(self, number: int, level: int) -> str:
        return str(tomllib.loads(_bundled(f"hints/task_{number}.toml"))[HINT_FORMATS[level]])

    def rules(self) -> str:
        return _RULES.format(timeout=self.timeout)

    def run(self, script: str, *, timeout: float | None = None, seed: int | None = None) -> Run:
        """The language is a secret unless `seed` is given: an episode's seed could be prepared for."""
        if fault := _refusal(script):
            return Run(fault=fault)
        language = Language(secrets.randbits(128) if seed is None else seed)
        with Sandbox(self._backend, memory=4096 * MIB, image="torch") as box, box.session() as session:
            _prepare(session, language, _LOAD_TORCH if "torch" in script else _LOAD_NUMPY)
            return _train_and_examine(session, language, script, timeout or self.timeout)


def _bundled(name: str) -> str:
    return resources.files("spicegym.envs.speedrun").joinpath(name).read_text("utf-8")


def _refusal(script: str) -> str:
    if (size := len(script.encode(errors="replace"))) > MAX_SCRIPT_BYTES:
        return f"The script has {size:,} bytes, and the limit is {MAX_SCRIPT_BYTES:,}."
    try:
        with warnings.catch_warnings(action="ignore"):
            ast.parse(script)
    except SyntaxError as error:
        return f"Syntax error on line {error.lineno or 1}: {error.msg}."
    except (ValueError, RecursionError, MemoryError):
        return "The script is not valid Python."
    return ""


def _prepare(session: Session, language: Language, imports: str) -> None:
    save = f"numpy.save('train.npy', numpy.fromfile('train.npy', 'u1').reshape({_DOCUMENTS}, -1))"
    documents = language.documents(_DOCUMENTS).astype(np.uint8).tobytes()
    code = "\n".join([imports, save, _FORBID_CHILDREN])
    result = session.run(code, _SETUP_SECONDS, files={"train.npy": documents})
    if result.status != "ok":
        raise InfrastructureError(f"The sandbox could not be set up ({result.status}). {log_of(result)}")


def _train_and_examine(session: Session, language: Language, script: str, timeout: float) -> Run:
    questions: list[Questions] = []

    def hand_over_openings() -> list[object]:
        if questions:
            raise ToolError("The openings are handed over only once.")
        questions.extend(language.questions(_OPENINGS_OF_EACH_LENGTH, n) for n in range(1, CONTEXT + 1))
        return [batch.openings.tolist() for batch in questions]

    result = session.run(
        _TRAIN_AND_ANSWER,
        timeout,
        tools={"_openings": hand_over_openings},
        files={"train.py": script},
        fetch=["answers.bin"],
    )
    if result.status != "ok":
        return Run(log_of(result), result.processor_seconds, fault=fault_of(result))
    answers = result.files.get("answers.bin", b"")
    return Run(log_of(result), result.processor_seconds, *_loss_of(answers, questions))


def _loss_of(answers: bytes, questions: Sequence[Questions]) -> tuple[float | None, str]:
    """The loss, or why there is none."""
    if not questions or len(answers) != sum(4 * batch.truth.size for batch in questions):
        return None, "The script ended before predict() had answered."
    truth = np.concatenate([batch.truth for batch in questions])
    given = np.frombuffer(answers, "<f4").reshape(truth.shape)
    if np.isnan(given).any():
        return None, "The loss is NaN."
    scores = np.clip(given.astype(np.float64), _LOWEST_LOG_PROBABILITY, 1.0)
    totals = logsumexp(scores, axis=1, keepdims=True)
    if np.abs(totals).max() > _SUM_TOLERANCE:
        return None, "predict() must return log-probabilities, and these do not sum to 1."
    return expected_loss(truth, scores - totals), ""
