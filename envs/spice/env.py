"""SPICE-Corpus-v0: the reasoner's and the challenger's prompts, turns and rewards."""

import random
from collections.abc import Container, Iterator, Sequence
from dataclasses import replace
from typing import Any

from spicegym.arguments import check_choice, check_flag, check_whole
from spicegym.concurrency import gather, run_sync
from spicegym.corpus import Passage
from spicegym.env import Cheat, Outcome, TextEnv, default_split
from spicegym.envs.spice import flaws, reader, sources, writer
from spicegym.envs.spice.cheats import challenger_cheats, reasoner_cheats
from spicegym.envs.spice.examiner import Examiner, SmallModels, open_examiner
from spicegym.envs.spice.flaws import Flaw
from spicegym.envs.spice.gaps import with_gap
from spicegym.envs.spice.proposal import read_proposal, write_proposal
from spicegym.episode import Episode, Turn
from spicegym.errors import InputError
from spicegym.llm.specs import ModelSource, load_shared
from spicegym.model import Reply
from spicegym.rewards.answers.finding import final_answer
from spicegym.rewards.answers.overlap import word_f1
from spicegym.rewards.answers.question import Question, make_question
from spicegym.rewards.formulas import INVALID_REWARD, challenger_reward
from spicegym.tasks.reader import ColumnNames, Source
from spicegym.tasks.splits import run_format

PASSAGE_WORDS = 120
REFERENCE = "reference"
"""The role of the episode that shows the reasoner the right reply to a question."""
_CHALLENGER_TRIES = 4
_GROUNDED_SHARE = 7 / 8
_AMPLE_DRAFTS = 6
_LEAST_AGREEMENT = 0.5


class SpiceCorpusEnv(TextEnv):
    """Answer a question about a passage, or write one.

    The reasoner earns 1 for a right answer. The challenger earns most when the reasoner is right half
    the time, and -0.1 for a flawed question. Whichever role the agent does not play is rule-based by default.

    Args:
        tasks: Ready-made questions, in place of `corpus`.
        role: What the agent plays: `reasoner` or `challenger`.
        open_book: Whether the reasoner sees the passage.
        by_sentence: The challenger sees one sentence, and quotes its answer before it asks.
        challenger: A model that writes the reasoner's question. After four flawed tries, the rules write it.
        reasoner: A model that answers the challenger's question. By default, rules pick words near its own.
        examiner: A chat model that checks written questions, in any language, in place of two small ones.
        attempts: The reasoner's tries at the challenger's question.
        guards: False checks only that a written question parses, as the paper does.
        asked: The `spice` recipe's record of earlier questions, which are refused in any word order.
    """

    def __init__(
        self,
        *,
        corpus: Source | None = None,
        tasks: Source | None = None,
        columns: ColumnNames = None,
        split: str | None = None,
        role: str = "reasoner",
        open_book: bool = True,
        by_sentence: bool = False,
        challenger: ModelSource | None = None,
        reasoner: ModelSource | None = None,
        examiner: ModelSource | None = None,
        attempts: int = 8,
        guards: bool = True,
        asked: Container[str] = (),
        passage_words: int = PASSAGE_WORDS,
        max_turns: int = 1,
        step_rewards: bool = True,
        render_mode: None = None,
    ) -> None:
        split = default_split(split, corpus, tasks)
        super().__init__(split=split, max_turns=max_turns, step_rewards=step_rewards, render_mode=render_mode)
        self.role = check_choice("role", role, ("reasoner", "challenger"))
        self.open_book = check_flag("open_book", open_book)
        self._by_sentence = check_flag("by_sentence", by_sentence)
        self._attempts = check_whole("attempts", attempts, least=2)
        self._guards = check_flag("guards", guards)
        self._asked = asked
        if corpus is not None and tasks is not None:
            raise InputError("Give corpus= (documents) or tasks= (ready-made questions), not both.")
        self._tasks: Sequence[Passage | sources.ReadyTask] = (
            sources.passages(corpus, columns, split, passage_words)
            if tasks is None
            else sources.ready_tasks(tasks, columns, split)
        )
        if tasks is not None and role == "challenger" and not all(task.text for task in self._tasks):
            raise InputError(f"The challenger needs a passage, and {tasks} has questions without one.")
        self.num_tasks = len(self._tasks)
        is_examined = self._guards and (role == "challenger" or challenger is not None)
        for name, model, is_used, needs in (
            ("challenger", challenger, role == "reasoner" and tasks is None, "role=reasoner, and no tasks="),
            (
                "reasoner",
                reasoner,
                role == "challenger" or (is_examined and not open_book),
                "role=challenger",
            ),
            ("examiner", examiner, is_examined, "guards, and role=challenger or a challenger="),
        ):
            if model is not None and not is_used and run_format.get() > 1:
                raise InputError(f"{name}= would do nothing. It needs {needs}.")
        self._challenger = None if challenger is None else load_shared(challenger)
        self._reasoner = None if reasoner is None else load_shared(reasoner)
        self._examiner = open_examiner(examiner, self._tasks) if is_examined else None
        in_prompt = self.open_book or role == "challenger"
        self.metadata = {
            **self.metadata,
            "answer_in_prompt": in_prompt,
            "reward_range": (INVALID_REWARD, 1.0),
        }

    async def begin(self, task: int) -> str:
        self._rng = random.Random(int(self.np_random.integers(2**63)))
        item = self._tasks[task]
        self._from_file = item.entry.info() if isinstance(item, sources.ReadyTask) else {}
        self._author, self._drafts = "rule", list[Question]()
        self._sentence = ""
        if isinstance(item, sources.ReadyTask):
            self._question, self._author = item.question, "file"
            if self._by_sentence and self.role == "challenger":
                self._sentence = flaws.source_of(item.question, item.text)
        elif self.role == "challenger":
            item, self._question = await self._passage_to_ask_about(task)
        elif written := await self._ask_by_model(task):
            (item, self._question), self._author = written, "model"
        else:
            item, self._question = writer.question_near(self._tasks, task, self._rng)
        self._passage, self.task_source, question = item.text, item.document, self._question
        self.task_text = item.entry.shown() if isinstance(item, sources.ReadyTask) else item.text
        if self.role == "challenger":
            self.hidden = write_proposal(question, self._by_sentence)
            return self._challenger_prompt()
        self._passage = with_gap(self._passage, question)
        self.hidden = f"{question.label}: {question.answer}" if question.options else question.answer
        return reasoner_prompt(self._passage if self.open_book else "", question)

    async def respond(self, action: str) -> Outcome:
        if self.role == "challenger":
            return await self._judge_proposal(action)
        info = await _grade(self._question, action, self._passage if self.open_book else "")
        feedback = "Correct." if info["correct"] else "Incorrect."
        return Outcome(info["correct"], feedback, info={**info, "author": self._author, **self._from_file})

    def expert_action(self) -> str:
        if self.role == "reasoner":
            return self._question.right_reply()
        sound = run_sync(self._first_sound(self._drafts, self._passage))
        return write_proposal(sound or self._question, self._by_sentence)

    def cheats(self) -> Iterator[Cheat]:
        if self.role == "challenger":
            return challenger_cheats(self._passage, self._question)
        return reasoner_cheats(self._passage, self._question)

    async def _passage_to_ask_about(self, task: int) -> tuple[Passage | sources.ReadyTask, Question]:
        """One on which the expert has a valid question. The models are spared where it has many to try."""
        if self._by_sentence:
            number, self._sentence = writer.sentence_near(self._tasks, task, self._rng)
            drafts = writer.candidates(self._tasks, number, self._rng)
            self._drafts = [draft for draft in drafts if draft.answer in self._sentence]
            first = (
                self._drafts[0] if self._drafts else writer.question_near(self._tasks, number, self._rng)[1]
            )
            return self._tasks[number], first
        if self._examiner or self._reasoner:
            for number in writer.numbers_from(self._tasks, task):
                item = self._tasks[number]
                self._drafts = list(writer.candidates(self._tasks, number, self._rng))
                has_many = len(self._drafts) >= _AMPLE_DRAFTS
                is_ample = has_many and writer.reads_as_narrative(self._tasks, number)
                if is_ample or await self._first_sound(self._drafts, item.text):
                    return item, self._drafts[0]
        return writer.question_near(self._tasks, task, self._rng)

    async def _first_sound(self, drafts: Sequence[Question], passage: str) -> Question | None:
        for draft in drafts:
            if not (isinstance(self._examiner, SmallModels) and await self._examiner.flaw(draft, passage)):
                return draft
        return None

    async def _ask_by_model(self, task: int) -> tuple[Passage | sources.ReadyTask, Question] | None:
        if self._challenger is None:
            return None
        for _ in range(_CHALLENGER_TRIES):
            if self._by_sentence:
                task, self._sentence = writer.sentence_near(self._tasks, task, self._rng)
            self._passage = self._tasks[task].text
            reply = await self._challenger.ask(self._challenger_prompt(), self._rng.getrandbits(63))
            if isinstance(vetted := await self._vet(reply.text), Question):
                return self._tasks[task], vetted
        return None

    def _challenger_prompt(self) -> str:
        """What prompts have in common comes first, so that they share its computation."""
        rule = "" if self.open_book else ", for someone who cannot see it"
        if self._sentence:
            return f"{_QUOTE_AND_ASK.format(rule=rule)}\nText: {self._sentence}"
        return f"Passage: {self._passage}\n\n{_CHALLENGE.format(rule=rule)}"

    async def _judge_proposal(self, action: str) -> Outcome:
        question = await self._vet(action)
        if isinstance(question, Flaw):
            info = {"valid": False, "flaw": question.value, "pass_rate": 0.0}
            return Outcome(INVALID_REWARD, flaws.FEEDBACK[question], info=info)
        attempts = await self._attempt(question, self._passage if self.open_book else "")
        if self._by_sentence:
            turns = [Turn(attempts[0].turns[0].observation, question.right_reply(), 1.0)]
            self.add_children([Episode(REFERENCE, REFERENCE, turns=turns, info={"success": True})])
        self.add_children(attempts)
        passed = sum(
            attempt.success or flaws.is_nearly(question, final_answer(attempt.turns[0].action))
            for attempt in attempts
        )
        pass_rate = passed / len(attempts)
        chance = 1 / len(question.options) if question.options and self._guards else 0.0
        return Outcome(
            challenger_reward(pass_rate, chance),
            f"The reasoner was right {passed} times out of {len(attempts)}.",
            success=True,
            info={"valid": True, "flaw": "", "pass_rate": pass_rate},
        )

    async def _vet(self, proposal: str) -> Question | Flaw:
        question = read_proposal(proposal)
        if question is None or flaws.is_oversized(question):
            return Flaw.MALFORMED
        is_quoted = self._sentence and self.open_book and not question.options
        if is_quoted and isinstance(self._examiner, SmallModels):
            return await self._refined(question, self._examiner)
        if self._examiner and (flaw := await self._find_flaw(question, self._examiner)):
            return flaw
        # Shuffled, so that a letter cannot be a code between the roles.
        return replace(question, options=tuple(self._rng.sample(question.options, len(question.options))))

    async def _refined(self, question: Question, examiner: SmallModels) -> Question | Flaw:
        """With the answer as the examiner's reader cuts it, which a small challenger does carelessly."""
        passage, sentence = self._passage, self._sentence
        flaw = flaws.flaw_of_focus(question, sentence, passage)
        if flaw := flaw or flaws.flaw_of_wording(question, passage):
            return flaw
        answer = await examiner.sure_answer(question, sentence)
        if word_f1(answer, question.answer) < _LEAST_AGREEMENT:
            return flaws.flaw_of_form(question) or Flaw.UNGROUNDED
        refined = make_question(question.text, [answer])
        if any(flaws.repeat_key(each) in self._asked for each in (question, refined)):
            return Flaw.REPEATED
        flaw = flaws.flaw_of_form(refined) or await examiner.flaw_of_sense(refined, passage)
        return flaw or await examiner.flaw_of_rival(refined, passage) or refined

    async def _find_flaw(self, question: Question, examiner: Examiner) -> Flaw | None:
        if flaw := flaws.flaw_of_form(question):
            return flaw
        if flaws.repeat_key(question) in self._asked:
            return Flaw.REPEATED
        if not self.open_book and flaws.points_at_passage(question):
            return Flaw.NEEDS_PASSAGE
        if self.open_book or self._reasoner is None:
            return await examiner.flaw(question, self._passage)
        # A closed-book answer may be derived rather than quoted, so a reader with the passage must reach it.
        if not flaws.is_on_topic(question, self._passage):
            return Flaw.UNGROUNDED
        if flaw := await examiner.flaw_of_sense(question, self._passage):
            return flaw
        readings = await self._attempt(question, self._passage)
        grounded = sum(reading.success for reading in readings) >= _GROUNDED_SHARE * len(readings)
        return None if grounded else Flaw.UNGROUNDED

    async def _attempt(self, question: Question, passage: str) -> list[Episode]:
        """The reasoner's tries at a question, as one group of episodes."""
        prompt = reasoner_prompt(passage := with_gap(passage, question), question)
        if self._reasoner is None:
            replies = [Reply(text) for text in reader.read(passage, question, self._attempts, self._rng)]
        else:
            seeds = [self._rng.getrandbits(63) for _ in range(self._attempts)]
            replies = await gather(self._reasoner.ask(prompt, seed) for seed in seeds)
        texts = dict.fromkeys(reply.text for reply in replies)
        grades = {text: await _grade(question, text, passage) for text in texts}
        return [
            Episode(
                group="question",
                role="reasoner",
                turns=[Turn.of(prompt, reply, grades[reply.text]["correct"])],
                info={**grades[reply.text], "success": bool(grades[reply.text]["correct"])},
            )
            for reply in replies
        ]


async def _grade(question: Question, reply: str, passage: str) -> dict[str, Any]:
    correct, answer = await question.is_answered_by(reply, passage), final_answer(reply)
    # A choice is right or wrong, and may be given by its letter.
    f1 = correct if question.options else max(word_f1(gold, answer) for gold in question.answers)
    mentioned = correct or question.is_mentioned_in(reply)
    marks = {"correct": float(correct), "contains_answer": float(mentioned), "f1": float(f1)}
    return marks | {"answered": correct or bool(answer)}


_CHALLENGE = """\
Write one question that this passage answers{rule}. Reply with "Question:", then "Answer:" \
and a few words, a number or an expression. For multiple choice, list options A) to D)."""
_QUOTE_AND_ASK = (
    'Reply with "Answer:" and a few words of the text, then "Question:" and a question for them{rule}.'
)


def reasoner_prompt(passage: str, question: Question) -> str:
    """Without a passage, the book is closed and there is more to work out."""
    if passage:
        return f'Passage: {passage}\n\nReply with "Answer:" and a short answer.\nQuestion: {question.shown()}'
    return f"Question: {question.shown()}\n\nThink it through, then put a short answer in \\boxed{{}}."
