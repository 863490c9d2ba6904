"""Playing an evaluation's episodes, and keeping each as it ends."""

import logging
import os
from collections.abc import Awaitable, Callable, Mapping, Sequence

from spicegym.agents.rollout.opening import have_changed, is_bundled
from spicegym.agents.rollout.pool import Assignment, Played
from spicegym.agents.rollout.runner import Runner
from spicegym.benchmarks.evaluation.agent import Agent
from spicegym.benchmarks.evaluation.folder import claimed, keep_only, tidy_replies
from spicegym.benchmarks.evaluation.plan import EPISODES_IF_ENDLESS, Plan, assignments
from spicegym.benchmarks.evaluation.replies import AGENT, Key, Replies, SavedReply, now_playing
from spicegym.benchmarks.evaluation.saved import SavedRun
from spicegym.benchmarks.evaluation.summary import Evaluation, summarise
from spicegym.episode import Episode, warn_if_cut_off
from spicegym.progress import progress
from spicegym.runs.fingerprints import changed
from spicegym.runs.folder import SUMMARY, RunFolder

Out = str | os.PathLike[str] | None
_log = logging.getLogger("spicegym")


def play_plan(plan: Plan, agent: Agent, out: Out, resume: bool, title: str) -> Evaluation:
    if out is None:
        with _KeepingRunner(plan, agent) as runner:
            played = runner.play_rest(title)
        result = summarise(list(played.values()))
    else:
        # A killed process loses nothing that it wrote, and waiting for the disk would hold up every episode.
        folder = RunFolder(out, syncs_appends=False)
        with claimed(folder, agent.as_config() | plan.as_config(), resume) as run:
            played = _finish(run, folder, plan, agent, title)
            result = summarise(list(played.values()))
            folder.write_json(SUMMARY, result.as_dict())
    warn_if_cut_off(list(played.values()), plan.settings.max_new_tokens)
    return result


def play_tasks(runner: Runner, episodes: int | None, title: str) -> list[Episode]:
    """The same tasks and seeds every time, so that two models can be compared."""
    work = draw(runner, episodes or runner.num_tasks or EPISODES_IF_ENDLESS, samples=1)
    with progress(title, len(work)) as advance:
        return runner.play(work, advance)


def draw(runner: Runner, count: int, samples: int) -> list[Assignment]:
    return assignments(runner.num_tasks, runner.seed, count, samples)


def _finish(run: SavedRun, folder: RunFolder, plan: Plan, agent: Agent, title: str) -> dict[Key, Episode]:
    """Play what the folder lacks, and what it has only as an error."""
    done = {key: episode for key, episode in run.episodes_so_far().items() if episode.error is None}
    played_on = {(e.task, e.seed or 0): e.task_key for e in done.values() if e.task_key}
    if not is_bundled(plan.factory) and have_changed(plan.factory, played_on, plan.settings.step_timeout):
        raise changed(f"A task of {plan.factory.name}", folder.path)
    if len(done) == plan.episodes * plan.samples and (folder.path / SUMMARY).exists():
        return done
    replies = [reply for reply in run.replies() if reply.key not in done]
    with _KeepingRunner(plan, agent, folder, replies, done) as runner:
        (folder.path / SUMMARY).unlink(missing_ok=True)
        tidy_replies(folder)
        keep_only(folder, done)
        played = runner.play_rest(title)
    keep_only(folder, played)
    return played


class _KeepingRunner(Runner):
    """Plays those of a plan's episodes that are not `done`."""

    def __init__(
        self,
        plan: Plan,
        agent: Agent,
        folder: RunFolder | None = None,
        replies: Sequence[SavedReply] = (),
        done: Mapping[Key, Episode] | None = None,
    ) -> None:
        self._plan, self._agent, self._folder, self._done = plan, agent, folder, done or {}
        self._replies = Replies(folder, replies, agent.inherited)
        model, arguments = self._replies.watching(agent.model, plan.factory)
        # A judge's saved reply may be what failed an episode, and only a retry asks for another.
        retries = max(plan.settings.retries, int(any(reply.argument != AGENT for reply in replies)))
        settings = plan.settings.for_runner(retries=retries)
        super().__init__(plan.factory.source, model, env_args=arguments, **settings)

    def play_rest(self, title: str) -> dict[Key, Episode]:
        work = draw(self, self._plan.episodes, self._plan.samples)
        with progress(title, len(work), len(self._done)) as advance:
            return dict(zip(map(_key, work), self.play(work, advance), strict=True))

    def _play_share(
        self, work: Sequence[Assignment], total: int, on_end: Callable[[], object]
    ) -> list[Played]:
        rest = iter(super()._play_share([a for a in work if _key(a) not in self._done], total, on_end))
        return [(self._done[key], None) if key in self._done else next(rest) for key in map(_key, work)]

    async def _player(self, at_once: int) -> Callable[[Assignment], Awaitable[Played]]:
        play = await super()._player(at_once)

        async def play_and_keep(assignment: Assignment) -> Played:
            now_playing.set(key := _key(assignment))
            episode, cause = await play(assignment)
            self._agent.amend(key, episode)
            if self._folder:
                self._folder.append_episodes([episode], {"sample": assignment.member})
            self._replies.forget(key)
            return episode, cause

        return play_and_keep


def _key(assignment: Assignment) -> Key:
    return assignment.group, assignment.member
