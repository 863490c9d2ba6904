"""What self-play could teach a small model, and what each design does teach it. One call runs one arm.

    python -m experiments.self_play SQUAD.json natural --out trials/natural
    python -m experiments.self_play SQUAD.json play --model trials/natural/model --out trials/play
    python -m experiments.self_play SQUAD.json compare --out trials/natural trials/play

SQUAD.json is in SQuAD's layout. A seeded rule gives a third of its articles each to training, tuning and the
final test. Only the arm `people` reads the training articles' questions. Every arm is measured on one sample
of the tuning articles, and only `measure --final` reads the final test. `corpus` writes the training
articles' text to corpus.json, for `spicegym train spice`.
"""

import argparse
import itertools
import json
import random
import re
import string
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any

from experiments.tables import print_table
from spicegym.agents.learners.sft import SFT
from spicegym.concurrency import gather, run_sync
from spicegym.envs.spice import english, flaws
from spicegym.envs.spice.env import reasoner_prompt
from spicegym.envs.spice.sources import ARTICLES
from spicegym.episode import Episode, Turn
from spicegym.intervals import Estimate, interval, paired_difference
from spicegym.llm.local.loading import keep_freed_memory
from spicegym.llm.local.model import LocalModel
from spicegym.llm.settings import TrainableSettings
from spicegym.llm.small_models import ReadingModel
from spicegym.model import Model, Request, Sampling, in_turns
from spicegym.rewards.answers.finding import final_answer
from spicegym.rewards.answers.question import Question, make_question
from spicegym.seeds import derive_seed
from spicegym.text import mentions, sentences

NATURAL_QUESTIONS = Path(__file__).with_name("self_play_questions.txt")
"""Model-labelled. A block names a bundled article and its paragraph, and has a line for each question."""
PARTS = ("final", "tuning", "training")
_TUNING_PASSAGES = 10  # Of each article. Whole passages, since their questions share most of the computation.
_PASSAGES_A_STEP, _PROPOSALS, _REPLIES_AT_ONCE, _MAX_NEW_TOKENS = 4, 8, 64, 44
_LEAST_AGREEMENT, _LEAST_CONFIDENCE = 0.5, 0.5
_LEAST_WORDS, _LEAST_CLUES = 8, 2
_PROPOSAL = re.compile(r"Answer: (.+)\nQuestion: (.+\?)")


@dataclass(frozen=True)
class Passage:
    article: str
    text: str
    questions: tuple[Question, ...] = ()


def read_part(path: Path, part: str) -> list[Passage]:
    """Stored figures depend on this rule, so it never changes."""
    articles = sorted(json.loads(path.read_text("utf-8"))["data"], key=lambda article: article["title"])
    random.Random(0).shuffle(articles)
    start, end = (len(articles) * (PARTS.index(part) + side) // len(PARTS) for side in (0, 1))
    passages = []
    for article in articles[start:end]:
        paragraphs = article["paragraphs"]
        if part == "tuning":
            paragraphs = random.Random(article["title"]).sample(paragraphs, len(paragraphs))[
                :_TUNING_PASSAGES
            ]
        for paragraph in paragraphs:
            questions = (
                make_question(entry["question"].strip(), [answer["text"] for answer in entry["answers"]])
                for entry in paragraph["qas"]
            )
            passages.append(Passage(article["title"], paragraph["context"], tuple(questions)))
    return passages


def natural_passages() -> list[Passage]:
    passages = []
    for block in NATURAL_QUESTIONS.read_text("utf-8").strip().split("\n\n"):
        heading, *lines = block.splitlines()
        article, number = heading.split()
        text = (ARTICLES / f"{article}.md").read_text("utf-8").strip().split("\n\n")[int(number)]
        pairs = (line.split(" | ") for line in lines)
        passages.append(Passage(article, text, tuple(make_question(q, [answer]) for q, answer in pairs)))
    return passages


def squad_words(text: str) -> list[str]:
    """As SQuAD compares answers, so that figures can stand beside published ones."""
    bare = text.lower().translate(str.maketrans("", "", string.punctuation))
    return re.sub(r"\b(?:a|an|the)\b", " ", bare).split()


def word_f1(gold: str, answer: str) -> float:
    wanted, given = Counter(squad_words(gold)), Counter(squad_words(answer))
    return 2 * (wanted & given).total() / max(wanted.total() + given.total(), 1)


def challenger_prompt(passage: str) -> str:
    return f"Passage: {passage}\n\nQuote a short answer, then ask for it."


def replies(model: Model, prompts: Sequence[str], temperature: float = 0.0, seed: int = 0) -> list[str]:
    sampling = Sampling(_MAX_NEW_TOKENS, temperature)
    requests = [Request(in_turns(text), sampling, derive_seed(seed, n)) for n, text in enumerate(prompts)]
    batches = (requests[n : n + _REPLIES_AT_ONCE] for n in range(0, len(requests), _REPLIES_AT_ONCE))
    return [reply.text for batch in batches for reply in run_sync(gather(map(model.reply, batch)))]


def examples(passage: Passage, asked: int) -> list[Episode]:
    """The reasoner's reply to every question, and the challenger's for the first `asked`."""
    turns = [Turn(reasoner_prompt(passage.text, q), f"Answer: {q.answer}", 1.0) for q in passage.questions]
    turns += [
        Turn(challenger_prompt(passage.text), f"Answer: {q.answer}\nQuestion: {q.text}", 1.0)
        for q in passage.questions[:asked]
    ]
    return [Episode(turns=[turn]) for turn in turns]


def steps_of(passages: Sequence[Passage], seed: int) -> Iterator[list[Passage]]:
    """Without end. Each pass through the passages has its own order."""
    rng = random.Random(seed)
    stream = (passage for _ in itertools.count() for passage in rng.sample(passages, len(passages)))
    while True:
        yield list(itertools.islice(stream, _PASSAGES_A_STEP))


class SelfPlay:
    """The challenger quotes an answer and asks for it. Both roles then imitate the proposals that are kept.

    `keep` is the test that a well-formed proposal must pass:
    - `grounded`: none.
    - `self`: the reasoner's greedy answer agrees with it.
    - `reader`: the examiner's reading model, which has learned from people's labels, agrees with it.
    - `refined`: that model is sure of some answer, which takes the place of the challenger's.

    With `by_sentence`, a question is written and checked on one sentence, and trained on with the whole
    passage. So the check has an easier task than the reasoner that learns from it.
    """

    def __init__(self, model: Model, keep: str, by_sentence: bool, temperature: float, seed: int) -> None:
        self._model, self._keep, self._temperature = model, keep, temperature
        self._by_sentence, self._rng = by_sentence, random.Random(seed)
        self.log: list[dict[str, str]] = []
        """Every proposal, with its fate."""

    def __call__(self, passages: Sequence[Passage]) -> list[Passage]:
        """The passages, with the kept questions in place of their own."""
        shown = [self._texts_of(passage.text) for passage in passages]
        texts = [text for own in shown for text in own]
        prompts = list(map(challenger_prompt, texts))
        written = replies(self._model, prompts, self._temperature, self._rng.getrandbits(63))
        sound: dict[tuple[str, str], Question] = {}
        for text, reply in zip(texts, written, strict=True):
            found = self._read(text, reply)
            if isinstance(found, str) or (text, found.text) in sound:
                flaw = found if isinstance(found, str) else flaws.Flaw.REPEATED
                self.log.append({"passage": text, "reply": reply, "fate": flaw})
            else:
                sound[text, found.text] = found
        asked = [(text, question) for (text, _), question in sound.items()]
        kept: dict[str, list[Question]] = {text: [] for text in texts}
        for (text, question), answer in zip(asked, self._agreed(asked), strict=True):
            fate = "kept" if answer else "disputed"
            record = {"question": question.text, "proposed": question.answer, "answer": answer}
            self.log.append({"passage": text, **record, "fate": fate})
            if answer:
                kept[text].append(make_question(question.text, [answer]))
        return [
            replace(passage, questions=tuple(q for text in dict.fromkeys(own) for q in kept[text]))
            for passage, own in zip(passages, shown, strict=True)
        ]

    def _texts_of(self, passage: str) -> list[str]:
        """What the challenger sees for each proposal."""
        long = [each for each in sentences(passage) if len(each.split()) >= _LEAST_WORDS]
        texts = self._rng.sample(long, len(long)) if self._by_sentence and long else [passage]
        return list(itertools.islice(itertools.cycle(texts), _PROPOSALS))

    def _read(self, passage: str, reply: str) -> Question | flaws.Flaw:
        if not (match := _PROPOSAL.fullmatch(reply.strip())):
            return flaws.Flaw.MALFORMED
        question = make_question(match[2], [match[1]])
        if self._by_sentence and len(flaws.clues(question) & english.stems(passage)) < _LEAST_CLUES:
            return flaws.Flaw.COIN_FLIP  # In the whole passage, nothing would point to its sentence.
        if self._keep == "refined":  # Its own answer will not be used.
            return question
        return flaws.flaw_of_form(question) or (question if match[1] in passage else flaws.Flaw.UNGROUNDED)

    def _agreed(self, asked: Sequence[tuple[str, Question]]) -> list[str]:
        """The answer to train on for each question, or nothing."""
        if self._keep == "grounded":
            return [question.answer for _, question in asked]
        if self._keep == "self":
            said = replies(self._model, [reasoner_prompt(*pair) for pair in asked])
            agree = (word_f1(q.answer, final_answer(r)) for (_, q), r in zip(asked, said, strict=True))
            return [q.answer * (f1 >= _LEAST_AGREEMENT) for (_, q), f1 in zip(asked, agree, strict=True)]
        return [self._by_reader(*pair) for pair in asked]

    def _by_reader(self, passage: str, question: Question) -> str:
        spans = run_sync(ReadingModel().answers(question.text, passage))
        span = max(spans, key=spans.__getitem__)
        if self._keep == "reader":
            return question.answer if word_f1(question.answer, span) >= _LEAST_AGREEMENT else ""
        if not span or flaws.flaw_of_form(make_question(question.text, [span])):
            return ""
        sureness = sum(chance for other, chance in spans.items() if other and flaws.are_nested(span, other))
        return span if sureness >= _LEAST_CONFIDENCE else ""


def train(
    model: LocalModel,
    passages: Sequence[Passage],
    options: argparse.Namespace,
    label: Callable[[Sequence[Passage]], Sequence[Passage]] = list,
) -> dict[str, float]:
    """SFT at a rate that falls evenly to 0, so that the last step adds little noise. Returns what it used."""
    learner, started, questions = SFT(model), time.process_time(), 0
    batches = map(label, itertools.islice(steps_of(passages, options.seed), options.steps))
    # A challenger that is not trained writes everything first, or the reasoner's updates would change it.
    for step, labelled in enumerate(batches if options.asked else list(batches)):
        questions += sum(len(passage.questions) for passage in labelled)
        learner.learning_rate = options.learning_rate * (1 - step / options.steps)
        loss = learner.step([examples(passage, options.asked) for passage in labelled])["loss"]
        print(f"step {step + 1}: loss {loss:.2f}, {questions} questions so far", flush=True)
    learner.free_memory()
    return {"steps": options.steps, "questions": questions, "seconds": round(time.process_time() - started)}


def marks(passages: Sequence[Passage], said: Sequence[str]) -> dict[str, list[float]]:
    """SQuAD's two measures of the answer that each reply commits to, and whether it holds a right one."""
    questions = [question for passage in passages for question in passage.questions]
    rows = [(q.answers, final_answer(reply), reply) for q, reply in zip(questions, said, strict=True)]
    return {
        "F1": [max(word_f1(gold, answer) for gold in golds) for golds, answer, _ in rows],
        "Exact": [
            max(squad_words(gold) == squad_words(answer) for gold in golds) for golds, answer, _ in rows
        ],
        "Holds the answer": [any(mentions(reply, gold) for gold in golds) for golds, _, reply in rows],
    }


def compared(passages: Sequence[Passage], results: dict[str, dict[str, Any]]) -> Iterator[list[object]]:
    """A row for each arm, with its paired differences from the first. Intervals are by article."""
    articles = [passage.article for passage in passages for _ in passage.questions]
    scores = {name: marks(passages, result["replies"]) for name, result in results.items()}
    first = next(iter(scores.values()))
    yield ["Arm", "Budget", *first, *(f"{measure}, less the first" for measure in first)]
    for name, own in scores.items():
        means = [
            Estimate(fmean(values), interval(values, articles)).written(".1%") for values in own.values()
        ]
        gains = [paired_difference(first[key], own[key], articles).written("+.1%") for key in own]
        yield [name, results[name]["budget"], *means, *(gains if own is not first else [""] * len(own))]


def run_arm(options: argparse.Namespace, measured: Sequence[Passage], result: Path) -> None:
    model, budget = LocalModel(options.model, TrainableSettings.parse({})), {}
    result.parent.mkdir(parents=True, exist_ok=True)
    if options.arm == "people":
        budget = train(model, read_part(options.file, "training"), options)
    elif options.arm == "natural":
        budget = train(model, natural_passages(), options)
    elif options.arm == "play":
        play = SelfPlay(model, options.keep, options.sentences, options.temperature, options.seed)
        unlabelled = [replace(passage, questions=()) for passage in read_part(options.file, "training")]
        budget = train(model, unlabelled, options, play) | Counter(entry["fate"] for entry in play.log)
        result.with_name("proposals.json").write_text(json.dumps(play.log, indent=1), "utf-8")
    if budget:
        model.save(result.with_name("model"))
    keep_freed_memory()  # Or the system would clear new pages for every batch.
    said = replies(model, [reasoner_prompt(p.text, question) for p in measured for question in p.questions])
    record = {"options": vars(options), "budget": budget, "replies": said}
    result.write_text(json.dumps(record, default=str), "utf-8")


def write_corpus(passages: Sequence[Passage], folder: Path) -> None:
    articles = itertools.groupby(passages, key=lambda passage: passage.article)
    documents = [{"title": title, "text": "\n\n".join(p.text for p in own)} for title, own in articles]
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "corpus.json").write_text(json.dumps(documents), "utf-8")


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file", type=Path)
    parser.add_argument("arm", choices=("measure", "people", "natural", "play", "compare", "corpus"))
    parser.add_argument("--out", type=Path, nargs="+", required=True, help="one folder, or those to compare")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--steps", type=int, default=40, help=f"of {_PASSAGES_A_STEP} passages each")
    parser.add_argument("--learning-rate", type=float, default=1e-4)
    parser.add_argument("--asked", type=int, default=0, help="questions a passage that train the challenger")
    parser.add_argument("--keep", choices=("grounded", "self", "reader", "refined"), default="self")
    parser.add_argument("--sentences", action="store_true", help="ask about one sentence at a time")
    parser.add_argument("--temperature", type=float, default=0.8, help="the challenger's")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--final", action="store_true", help="the final test, for a design that is settled")
    options = parser.parse_args(arguments)
    if options.final and options.arm not in ("measure", "compare"):
        parser.error("--final goes with measure or compare")
    if options.arm == "corpus":
        write_corpus(read_part(options.file, "training"), options.out[0])
        return
    part = "final" if options.final else "tuning"
    measured, files = read_part(options.file, part), [folder / f"{part}.json" for folder in options.out]
    if options.arm != "compare":
        if len(files) > 1 or files[0].exists():
            parser.error("an arm needs one folder, which does not hold its result yet")
        run_arm(options, measured, files[0])
    print_table(compared(measured, {str(f.parent): json.loads(f.read_text("utf-8")) for f in files}))


if __name__ == "__main__":
    main()
