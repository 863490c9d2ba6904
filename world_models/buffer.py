"""The replay buffer: what its real episodes have in common, and the search for similar transitions."""

import itertools
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from spicegym.arguments import check_whole
from spicegym.envs.retrieval.index import Encoder, TextIndex, best_first
from spicegym.episode import Episode, refuse_held_out
from spicegym.errors import InputError
from spicegym.tasks.reader import Source
from spicegym.world_models import storage
from spicegym.world_models.transitions import Situation, Trajectory, Transition, transitions_of, words

_REWARDED_TASKS_NEEDED = 5
# The action's, the page's and the task's share of a similarity. The task does little but break ties.
_WEIGHTS = (0.6, 0.37, 0.03)


def bag_of_words(text: str) -> dict[str, float]:
    """Its words and its pairs of neighbouring words, each counted once."""
    found = words(text) or text.split()
    return dict.fromkeys([*found, *map(" ".join, itertools.pairwise(found))], 1.0)


class Regularities:
    """What every real episode so far has obeyed. A dream is held to it, whatever its model says."""

    def __init__(self) -> None:
        self.shared_lines: frozenset[str] = frozenset()
        """The lines that all prompts have, such as a manual."""
        self.score_range = (0.0, 0.0)
        self.largest_reward = 0.0
        self.lists_actions = False
        self.tasks: set[str] = set()
        self.splits: set[str | None] = set()
        self._rewarded_tasks: set[str] = set()
        self._rewarded_words: frozenset[str] | None = None
        self._rewarded_wordings: set[tuple[str, ...]] = set()
        self._repeats_were_rewarded = False

    def learn(self, trajectory: Trajectory) -> None:
        task, rewards = trajectory[0].situation.task, [step.result.reward for step in trajectory]
        if task not in self.tasks:
            lines = frozenset(task.split("\n"))
            self.shared_lines = self.shared_lines & lines if self.tasks else lines
            self.tasks.add(task)
        self.splits.add(trajectory[0].split)
        scores = [*self.score_range, *itertools.accumulate(rewards)]
        self.score_range = (min(scores), max(scores))
        self.largest_reward = max(self.largest_reward, *map(abs, rewards))
        self.lists_actions |= any(step.legal_actions for step in trajectory)
        rewarded = [
            step.situation.action for step in trajectory if step.result.reward > 0 or step.result.success
        ]
        self._repeats_were_rewarded |= len(set(rewarded)) < len(rewarded)
        for action in rewarded:
            found = frozenset(word for word in words(action) if not word.isdigit())
            self._rewarded_words = found if self._rewarded_words is None else self._rewarded_words & found
            self._rewarded_tasks.add(task)
            if len(self._rewarded_wordings) < 2:
                self._rewarded_wordings.add(tuple(words(action)))

    def gist(self, text: str) -> str:
        """A prompt without the lines that all prompts have. Any other text stays whole."""
        lines = text.split("\n")
        if not self.shared_lines.issubset(lines):
            return text
        return "\n".join(line for line in lines if line not in self.shared_lines) or text

    def may_reward(self, action: str, rewarded_before: set[str]) -> bool:
        """It must have the words of all rewarded actions, and no other if they had none, and earn once."""
        if len(self._rewarded_tasks) < _REWARDED_TASKS_NEEDED or self._rewarded_words is None:
            return True
        if len(self._rewarded_wordings) == 1 and tuple(words(action)) not in self._rewarded_wordings:
            return False
        is_farmed = action in rewarded_before and not self._repeats_were_rewarded
        return self._rewarded_words.issubset(words(action)) and not is_farmed


_DEFAULT_CAPACITY = 500_000
_DECIMALS = 5  # Past this, a difference in similarity is only the order in which floats were added.


class ReplayBuffer:
    """Real and dreamed transitions, searched by embedding. Threads and environments may share one.

    Past `capacity` transitions, the oldest dreamed episodes go. Real ones never do.
    What it holds is learned from, so it refuses episodes of a test split.
    Similarity weighs the cosines of the action, the page and the task, in that order of importance.
    """

    def __init__(
        self,
        episodes: Iterable[Episode] = (),
        *,
        capacity: int = _DEFAULT_CAPACITY,
        encoder: Encoder = bag_of_words,
    ) -> None:
        self.capacity = check_whole("capacity", capacity, least=1)
        self.regularities = Regularities()
        self._real, self._dreamed = (_Store(encoder, self.regularities.gist) for _ in range(2))
        self._shortest_success: dict[str, Trajectory] = {}
        self._lock = threading.RLock()
        self.additions = 0
        """How many transitions were ever added."""
        self.add(episodes)

    @classmethod
    def load(cls, source: Source, *, capacity: int | None = None, encoder: Encoder = bag_of_words) -> Self:
        """Open a run's folder, an episodes.jsonl, or what `save` wrote."""
        trajectories, saved_capacity = storage.read(source)
        if capacity is None:
            capacity = _DEFAULT_CAPACITY if saved_capacity is None else saved_capacity
        buffer = cls(capacity=capacity, encoder=encoder)
        buffer.extend(trajectories)
        return buffer

    def save(self, path: Source) -> None:
        """Write a header and then an episode a line, as JSON Lines, gzipped if the name ends in .gz.

        A failure leaves the old file as it was.
        """
        storage.write(path, self.trajectories(), self.capacity)

    def add(self, episodes: Iterable[Episode]) -> None:
        """Those played in a dream are marked as dreamed, and those that failed are left out."""
        given = list(episodes)
        if strays := [item for item in given if not isinstance(item, Episode)]:
            raise InputError(
                f"A buffer takes episodes, not a {type(strays[0]).__name__}. "
                "Flatten a list of groups, and open a file with ReplayBuffer.load."
            )
        self.extend([trajectory for episode in given if (trajectory := transitions_of(episode))])

    def search(
        self,
        situation: Situation,
        k: int = 3,
        *,
        dreamed: bool = False,
        where: Callable[[Transition], bool] = lambda transition: True,
    ) -> list[Transition]:
        """The `k` most similar transitions that `where` accepts. Of equals, real and older come first.

        With `dreamed`, predictions are found too, but never one for this very page and action.
        """
        check_whole("k", k, least=0)
        with self._lock:
            real, scores = self._real.transitions, self._real.similarities(situation)
            if dreamed:
                scores = np.concatenate([scores, self._dreamed.similarities(situation)])
            first_dreamed = self._dreamed.dropped - len(real)
            found = (
                real[row] if row < len(real) else self._dreamed.transitions[first_dreamed + row]
                for row in best_first(scores.round(_DECIMALS))
            )
            return list(itertools.islice((t for t in found if where(t) and not _echoes(t, situation)), k))

    def success_at(self, task: str) -> Trajectory:
        """The shortest real episode that solved a task, or an empty list."""
        return self._shortest_success.get(task, [])

    def trajectories(self) -> list[Trajectory]:
        """Each episode's transitions: the real ones, then the dreamed, oldest first."""
        episodes: list[Trajectory] = []
        for transition in self:
            if not transition.situation.history:
                episodes.append([])
            episodes[-1].append(transition)
        return episodes

    @property
    def real_steps(self) -> int:
        return len(self._real)

    def __len__(self) -> int:
        return len(self._real) + len(self._dreamed)

    def __iter__(self) -> Iterator[Transition]:
        with self._lock:
            return iter(self._real.transitions + self._dreamed.transitions[self._dreamed.dropped :])

    def __deepcopy__(self, memo: object) -> Self:
        # Gymnasium deep-copies an environment's arguments; a buffer is shared, never copied.
        return self

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_lock"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.RLock())

    def extend(self, trajectories: Sequence[Trajectory]) -> None:
        """Add what another buffer's `trajectories()` gave."""
        refuse_held_out((steps[0].split for steps in trajectories), "These episodes", allow_all=True)
        with self._lock:
            real = [trajectory for trajectory in trajectories if not trajectory[0].dreamed]
            if (steps := self.real_steps + sum(map(len, real))) > self.capacity:
                raise InputError(
                    f"{steps:,} real transitions do not fit a capacity of {self.capacity:,}, and real ones "
                    "are never dropped. Nothing was added. Raise capacity."
                )
            self.additions += sum(map(len, trajectories))
            shared_lines = self.regularities.shared_lines
            for trajectory in real:
                self._learn(trajectory)
            self._dreamed.transitions += (t for steps in trajectories for t in steps if t.dreamed)
            while len(self) > self.capacity:
                self._dreamed.drop_oldest_episode()
            if shared_lines != self.regularities.shared_lines:
                self._real.index = self._dreamed.index = None

    def _learn(self, trajectory: Trajectory) -> None:
        self._real.transitions += trajectory
        self.regularities.learn(trajectory)
        task = trajectory[0].situation.task
        if trajectory[-1].result.success and not 0 < len(self.success_at(task)) <= len(trajectory):
            self._shortest_success[task] = trajectory


class _Store:
    """Transitions in the order of their arrival. They are embedded when a search first needs them."""

    def __init__(self, encoder: Encoder, gist: Callable[[str], str]) -> None:
        self._encoder, self._gist = encoder, gist
        self.transitions: list[Transition] = []
        self.dropped = 0
        """How many at the front are gone. They are cleared in bulk, as the index must then be rebuilt."""
        self.index: SituationIndex | None = None

    def __len__(self) -> int:
        return len(self.transitions) - self.dropped

    def similarities(self, situation: Situation) -> NDArray[np.float32]:
        # An encoder that raises leaves the index half built, so it is put back only afterwards.
        index, self.index = self.index or SituationIndex(self._encoder, self._gist), None
        for transition in self.transitions[index.size :]:
            index.add(transition.situation)
        self.index = index
        return index.similarities(situation)[self.dropped :]

    def drop_oldest_episode(self) -> None:
        self.dropped += 1
        while len(self) and self.transitions[self.dropped].situation.history:
            self.dropped += 1
        if self.dropped > len(self) // 4:
            self.transitions, self.dropped, self.index = self.transitions[self.dropped :], 0, None


def _echoes(transition: Transition, situation: Situation) -> bool:
    """Whether it is an earlier prediction of the same thing, in whatever spelling."""
    own = transition.situation
    return (
        transition.dreamed
        and own.page == situation.page
        and own.action.casefold().split() == situation.action.casefold().split()
    )


class SituationIndex:
    def __init__(self, encoder: Encoder, gist: Callable[[str], str]) -> None:
        self._parts = (TextIndex(encoder), TextIndex(encoder, gist), TextIndex(encoder, gist))
        self.size = 0

    def add(self, situation: Situation) -> None:
        for part, text in zip(self._parts, _texts(situation), strict=True):
            part.add(text)
        self.size += 1

    def similarities(self, situation: Situation) -> NDArray[np.float32]:
        scores = np.zeros(self.size, np.float32)
        for weight, part, text in zip(_WEIGHTS, self._parts, _texts(situation), strict=True):
            scores += weight * part.cosines(text)
        return scores


def _texts(situation: Situation) -> Sequence[str]:
    return situation.action, situation.page, situation.task
