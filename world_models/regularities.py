"""What every real episode so far has obeyed. A dream is held to it in code, whatever its model says."""

import itertools

from spicegym.world_models.transitions import Trajectory, words

_PAID_TASKS_NEEDED = 5


class Regularities:
    def __init__(self) -> None:
        self.shared_lines: frozenset[str] = frozenset()
        """The lines that all prompts have, such as a manual."""
        self.score_range = (0.0, 0.0)
        self.largest_reward = 0.0
        self.lists_actions = False
        self.tasks: set[str] = set()
        self.splits: set[str | None] = set()
        self._paid_tasks: set[str] = set()
        self._paid_words: frozenset[str] | None = None
        self._paid_wordings: set[tuple[str, ...]] = set()
        self._repeats_were_paid = False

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
        paid = [step.situation.action for step in trajectory if step.result.reward > 0 or step.result.success]
        self._repeats_were_paid |= len(set(paid)) < len(paid)
        for action in paid:
            found = frozenset(word for word in words(action) if not word.isdigit())
            self._paid_words = found if self._paid_words is None else self._paid_words & found
            self._paid_tasks.add(task)
            if len(self._paid_wordings) < 2:
                self._paid_wordings.add(tuple(words(action)))

    def gist(self, text: str) -> str:
        """A prompt without the lines that all prompts have. Any other text stays whole."""
        lines = text.split("\n")
        if not self.shared_lines.issubset(lines):
            return text
        return "\n".join(line for line in lines if line not in self.shared_lines) or text

    def may_pay(self, action: str, paid_before: set[str]) -> bool:
        """It must have the words of all paid actions, and no other if they had none, and be paid once."""
        if len(self._paid_tasks) < _PAID_TASKS_NEEDED or self._paid_words is None:
            return True
        if len(self._paid_wordings) == 1 and tuple(words(action)) not in self._paid_wordings:
            return False
        is_farmed = action in paid_before and not self._repeats_were_paid
        return self._paid_words.issubset(words(action)) and not is_farmed
