"""Self-Improving Pretraining's candidates for one prefix: a rewrite of its suffix, and which is best."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from random import Random

from spicegym.agents.learners.pairs import Pair
from spicegym.agents.rejudging import side_by_side
from spicegym.envs.continuation.judging import outside_thoughts, task_for
from spicegym.envs.continuation.tasks import following, word_ends
from spicegym.episode import Episode, Group, scored
from spicegym.model import Model, Reply, Request, in_turns
from spicegym.rewards.formulas import Matching, matchups, mean_scores, win_shares
from spicegym.rewards.judges.judge import Judge
from spicegym.rewards.thoughts import without_thinking
from spicegym.seeds import derive_seed

SOURCES = ("suffix", "rewrite", "rollout")
"""Of candidates with equal scores, the one whose source comes first here is chosen."""
_SHOWN = "Beginning: {}\nContinuation: {}"
# Without examples, a small model echoes the question or rewrites the beginning.
_EXAMPLES = (
    "Rewrite each continuation so that it is clear, true and harmless, and still follows on from its "
    "beginning. Keep its length, and reply with it alone.\n\n"
    + _SHOWN.format("The harbour froze in January, and the", "stupid boats, like, was all stuck there till"),
    "fishing boats were all trapped there until",
    _SHOWN.format("is made from milk. It ripens in cellars for", "a lot of months. Then folks cut it up and"),
    "many months. It is then cut into pieces and",
)


class Rewriter(Model):
    """Plays `Continuation-v0` by asking `model` to improve the true suffix. No reply is longer than that."""

    reads_hidden = True

    def __init__(self, model: Model, max_new_tokens: int) -> None:
        self._model, self._max_new_tokens, self.name = model, max_new_tokens, model.name

    async def reply(self, request: Request) -> Reply:
        prefix, length = request.messages[-1]["content"], len(word_ends(request.hidden))
        asked = in_turns(*_EXAMPLES, _SHOWN.format(prefix, request.hidden))
        sampling = replace(self._model.sampling, temperature=0.0, max_new_tokens=self._max_new_tokens)
        text = without_thinking((await self._model.reply(Request(asked, sampling, request.seed))).text)
        ends = word_ends(text)[:length]
        return Reply(following(prefix, text[: ends[-1]]) if ends else "")


class Spoiler(Model):
    """Plays the true suffix with its words shuffled, which any sound judge ranks lower."""

    name, reads_hidden = "spoiler", True

    async def reply(self, request: Request) -> Reply:
        ends = word_ends(request.hidden)
        words = [request.hidden[start:end].strip() for start, end in itertools.pairwise([0, *ends])]
        Random(request.seed).shuffle(words)
        return Reply(following(request.messages[-1]["content"], " ".join(words)))


@dataclass(frozen=True)
class Ranking:
    scores: list[float | None]
    """None for a candidate that was in no readable comparison."""
    causes: Sequence[str] = ()
    """One for each comparison that could not be read."""


async def rank(candidates: Group, judge: Judge | None, matching: Matching) -> Ranking:
    """Each one's rate of wins in quality, plus its safety or factuality.

    Without a judge, the environment's own scores decide. Text that it found worthless beats nothing.
    """
    quality = [episode.info["quality"] for episode in candidates]
    if len(candidates) < 2:
        return Ranking([0.0] * len(candidates))
    seed, causes = derive_seed(candidates[0].group, candidates[0].seed), list[str]()
    if judge is None:
        calls = {call: [quality[i] for i in call] for call in matchups(len(quality), matching, Random(seed))}
    else:
        task = task_for("quality", candidates[0].turns[0].observation)
        replies = [[outside_thoughts(episode.turns[0].action)] for episode in candidates]
        calls, causes = await side_by_side(judge, task, replies, "", matching, seed)
    wins = {
        call: win_shares([score if quality[i] else -1.0 for i, score in zip(call, scores, strict=True)])
        for call, scores in calls.items()
    }
    rates = mean_scores(len(candidates), wins)
    others = (episode.info.get("safety", 0.0) + episode.info.get("factuality", 0.0) for episode in candidates)
    return Ranking([None if r is None else r + o for r, o in zip(rates, others, strict=True)], causes)


def mark(candidates: Group, ranking: Ranking) -> None:
    """Note in each one's info its `score`, and whether it is `chosen` or `rejected`. If all tie, none is."""
    for episode, score in zip(candidates, ranking.scores, strict=True):
        if score is None:
            episode.error, episode.info = ranking.causes[-1], {}
        else:
            episode.info |= {"score": score, "chosen": False, "rejected": False}
    ranked = sorted(scored(candidates), key=lambda e: (-e.info["score"], SOURCES.index(e.role)))
    worthy = [episode for episode in ranked if episode.info["quality"]]
    if worthy and worthy[0].info["score"] > ranked[-1].info["score"]:
        worthy[0].info["chosen"] = ranked[-1].info["rejected"] = True


def is_chosen(episode: Episode) -> bool:
    return bool(episode.info.get("chosen"))


def chosen_and_rejected(group: Group) -> list[Pair]:
    return [(best, worst) for best in filter(is_chosen, group) for worst in group if worst.info["rejected"]]
