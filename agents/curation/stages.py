"""Stages that put a record's `question` to the solver, and judge it by what comes back."""

import itertools

from spicegym.agents.curation import filters, replies
from spicegym.agents.curation.copies import similarity
from spicegym.agents.curation.records import Records
from spicegym.agents.curation.solving import asking, compare, off_the_loop, same, solutions
from spicegym.agents.curation.work import Record, Rejected, Work
from spicegym.concurrency import gather
from spicegym.rewards.answers.question import make_question
from spicegym.rewards.judges.judge import Judge, UnreadableJudgeError
from spicegym.seeds import derive_seed

_CHECK = "Question: {}\n\nReply: {}\n\nIs the reply a valid and correct answer? Say yes or no."
_CHECK_EXAMPLES = (
    (_CHECK.format("What is 3 times 4?", "3 * 4 = 12."), "Yes"),
    (_CHECK.format("Which planet is nearest the Sun?", "Jupiter is the largest."), "No"),
)


def refuse_copy(record: Record, threshold: float, *shown: str) -> None:
    if any(similarity(record["question"], text) >= threshold for text in shown):
        raise Rejected("copied", "The question repeats one that the writer was shown.")


async def vote(record: Record, work: Work, samples: int, *, relabel: bool) -> None:
    """Answer-Consistency, or with `relabel` Self-Consistency, whose winner becomes the answer."""
    solved = await solutions(work, record["question"], samples)
    votes = record["votes"] = [replies.stated_answer(reply) for reply in solved]
    if relabel:
        if (label := await off_the_loop(lambda: filters.self_consistency(votes, same))) is None:
            raise Rejected("self_consistency", "No answer has half of the votes.")
        record["answer"] = label
    elif not await off_the_loop(lambda: filters.answer_consistency(record["answer"], votes, same)):
        raise Rejected("answer_consistency", "The commonest answer is not the writer's.")


async def elect(record: Record, work: Work) -> str:
    """The winner of its `votes`. The rules compare each pair, and the judge those that they cannot decide."""

    async def agree(first: str, second: str) -> bool:
        if (found := await off_the_loop(lambda: compare(first, second))) is not None:
            return found
        seed = derive_seed(pairs_seed, first, second)  # The grader's threads end in any order.
        try:
            return await Judge(work.roles["judge"]).rightness(record["question"], [second], first, seed) == 1
        except UnreadableJudgeError:
            return False  # The other votes may still have a majority.

    votes: filters.Votes = record["votes"]
    pairs_seed = work.next_seed()
    distinct = list(itertools.combinations(sorted(set(filter(None, votes))), 2))
    agreed = set(itertools.compress(distinct, await gather(agree(*pair) for pair in distinct)))
    equivalent = [
        (i, j)
        for (i, first), (j, second) in itertools.combinations(enumerate(votes), 2)
        if first and (first == second or (first, second) in agreed or (second, first) in agreed)
    ]
    winners = [answer for i in filters.transitive_majority(len(votes), equivalent) if (answer := votes[i])]
    if not winners:
        raise Rejected("vote", "No answer has more than half of the votes.")
    return max(winners, key=winners.count)


async def is_reference(answer: str, record: Record, work: Work) -> bool:
    """By the rules, and by the judge where only the meaning of other words could make it so."""
    question, reference, boxed = record["question"], record["reference"], rf"\boxed{{{answer}}}"
    if await off_the_loop(lambda: same(reference, answer)):
        return True
    verdict = await off_the_loop(lambda: make_question(question, [reference]).mark(boxed))
    if verdict.equivalent is not None:
        return verdict.equivalent
    return await Judge(work.roles["judge"]).rightness(question, [answer], reference, work.next_seed()) == 1


async def reward_replies(record: Record, work: Work, samples: int) -> None:
    """What RIP needs, from the `reward_model` if there is one, and else from the judge's scores."""

    async def reward(text: str) -> float:
        if "reward_model" in work.roles:
            return await work.score("reward_model", record["question"], text)
        return await Judge(work.roles["judge"]).score(record["question"], [text], "", work.next_seed())

    drawn = await work.sample("solver", record["question"], (), samples)
    if not (whole := [i for i, reply in enumerate(drawn) if reply.text.strip() and not reply.cut_off]):
        raise Rejected("cut_off", "Every reply was empty, or ran past max_new_tokens.")
    rewards, lengths = await gather(reward(reply.text) for reply in drawn), list(map(replies.length, drawn))
    chosen = whole[filters.chosen_reply([rewards[i] for i in whole], [lengths[i] for i in whole])]
    worst = rewards.index(min(rewards))
    record |= {"response": drawn[chosen].with_thinking, "worst_response": drawn[worst].with_thinking}
    record["rewards"] = {"worst": rewards[worst], "best": max(rewards), "worst_length": lengths[worst]}


def keep_by_rip(records: Records, drop: float, *, three_tests: bool) -> None:
    """Its bars are quantiles of the whole pool. Records without `rewards` have been judged another way."""
    if scores := [record["rewards"] for record in records if "rewards" in record]:
        worst, best, lengths = ([row[key] for row in scores] for key in ("worst", "best", "worst_length"))
        kept = filters.rip(worst, best, lengths, drop) if three_tests else filters.rip_minimum(worst, drop)
        records.keep(kept, "rip", "Its replies fared worse than those of the other tasks.")


async def best_solution(record: Record, work: Work, samples: int, checks: int) -> str:
    """Adds a solution, of several the one with the top self-score, and returns its answer."""
    drawn = await solutions(work, record["question"], samples)
    if not (solved := [reply for reply in drawn if replies.stated_answer(reply)]):
        raise Rejected("unsolved", "No solution ended on a final answer.")
    best = solved[0]
    if samples > 1:
        scores = await gather(_self_score(work, record["question"], reply.text, checks) for reply in solved)
        record |= {"solutions": [reply.with_thinking for reply in solved], "self_scores": scores}
        if (pair := filters.preference_pair(scores)) is None:
            raise Rejected("self_score", "The judge doubts every solution.")
        best = solved[pair[0]]
        record["worst_response"] = solved[pair[1]].with_thinking
    record |= {"prompt": asking(record["question"]), "response": best.with_thinking}
    return str(replies.stated_answer(best))


async def _self_score(work: Work, question: str, reply: str, checks: int) -> float:
    """The chances come from sampled verdicts, as not every server gives a token's probability."""
    drawn = await work.sample("judge", _CHECK.format(question, reply), _CHECK_EXAMPLES, checks)
    verdicts = [replies.verdict(check) for check in drawn]
    if verdicts.count(None) == checks:
        raise Rejected("malformed", "The judge said neither yes nor no.")
    return filters.self_score(verdicts.count(True) + 0.5, verdicts.count(False) + 0.5)
