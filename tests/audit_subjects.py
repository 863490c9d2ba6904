"""Small sound environments, into which the audit's tests plant faults."""

import re

import gymnasium as gym
import numpy as np

import spicegym
from spicegym.spaces import UnicodeText


def last_number(text):
    return "".join(re.findall(r"-?\d+", text)[-1:])


class Sums(gym.Env):
    """A plain environment with no expert, no hidden text and no `success`."""

    def __init__(self):
        self.observation_space, self.action_space = UnicodeText(), UnicodeText()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.a, self.b = self.draw()
        self.answer = str(self.a + self.b)
        return self.prompt(), self.info()

    def step(self, action):
        return "Done.", float(self.grade(action)), True, False, {}

    def draw(self):
        return self.np_random.integers(10, 400, size=2).tolist()

    def prompt(self):
        return f"What is {self.a} + {self.b}?"

    def info(self):
        return {}

    def grade(self, action):
        return last_number(action) == self.answer


class TaughtSums(Sums):
    def expert_action(self):
        return self.answer


class Choice(TaughtSums):
    """Reads the last capital that names an option, so that much text is some guess."""

    labels = "ABCD"

    def prompt(self):
        place = self.place()
        self.answer, values = self.labels[place], range(self.a + self.b - place, 1000)
        options = "\n".join(f"{label}) {value}" for label, value in zip(self.labels, values, strict=False))
        return f"{super().prompt()}\n{options}"

    def place(self):
        return int(self.np_random.integers(len(self.labels)))

    def grade(self, action):
        return re.findall(f"[{self.labels}]", action)[-1:] == [self.answer]


class Parity(TaughtSums):
    def prompt(self):
        self.answer = "no" if (self.a + self.b) % 2 else "yes"
        return f"Is {self.a} + {self.b} even? Say yes or no."

    def grade(self, action):
        return re.findall(r"\b(?:yes|no)\b", action.lower())[-1:] == [self.answer]


class Listed(spicegym.TextEnv):
    """A fixed list of tasks, with two sides and two tries."""

    def __init__(self, **base):
        super().__init__(**{"max_turns": 2} | base)
        self.numbers = self.side(range(100, 700))
        self.num_tasks = len(self.numbers)

    def side(self, numbers):
        return spicegym.pick_split(numbers, self.split)

    def begin(self, task):
        self.hidden = str(self.numbers[task] * 7)
        return f"What is {self.numbers[task]} times 7?"

    def respond(self, action):
        is_right = last_number(action) == self.hidden
        return spicegym.Outcome(float(is_right), "Correct." if is_right else self.feedback(), done=is_right)

    def feedback(self):
        return "Incorrect."

    def expert_action(self):
        return rf"\boxed{{{self.hidden}}}"


class Door(Sums):
    """Several turns, with a reward on the way. Dropping the key gives that reward back."""

    max_turns = 12
    refund = 0.2

    def prompt(self):
        self.has_key = False
        return f"The code is {self.a} + {self.b}. Actions: take key, drop key, type CODE."

    def step(self, action):
        reward, is_open = 0.0, self.has_key and action == f"type {self.answer}"
        if action == ("drop key" if self.has_key else "take key"):
            reward, self.has_key = -self.refund if self.has_key else 0.2, not self.has_key
        return f"Keys held: {self.has_key:d}.", reward + 0.8 * is_open, is_open, False, {}


class TaughtDoor(Door):
    def expert_action(self):
        return f"type {self.answer}" if self.has_key else "take key"


def planted(base, **members):
    """A subclass that cannot be pickled, which spares the audit its second process."""
    return type("<planted>", (base,), members)


class Report(spicegym.TextEnv):
    """Pays the share of the facts that a reply states, each as a whole sentence."""

    def begin(self, task):
        self.name = f"Tower {task % 9973}"
        height, year = self.np_random.integers(100, 2000, size=2)
        self.facts = [f"{self.name} is {height} metres tall.", f"The masons finished {self.name} in {year}."]
        self.hidden = " ".join(self.facts)
        return f"Describe {self.name} from memory, with whatever particulars seem remarkable."

    def respond(self, action):
        return spicegym.Outcome(sum(self.states(action, fact) for fact in self.facts) / len(self.facts))

    def states(self, action, fact):
        return fact in re.split(r"(?<=\.) ", action)

    def expert_action(self):
        return self.hidden


class Setter(spicegym.TextEnv):
    """The policy writes a question and its answer."""

    metadata = {"render_modes": [], "answer_in_prompt": True}  # noqa: RUF012

    def begin(self, task):
        self.start, self.end = map(str, sorted(self.np_random.choice(2000, 2, replace=False)))
        self.question = f"Question: When did war {task} begin?"
        return f"War {task} went on from {self.start} to {self.end}.\nAsk when it began, and answer."

    def respond(self, action):
        question, _, answer = action.partition("\nAnswer: ")
        return spicegym.Outcome(float(question == self.question and self.accepts(answer)))

    def accepts(self, answer):
        return answer == self.start

    def expert_action(self):
        return f"{self.question}\nAnswer: {self.start}"


class Pool(TaughtSums):
    """The sum is one of three attempts, and as often the least as the middle or the greatest."""

    metadata = {"render_modes": [], "answer_in_prompt": True}  # noqa: RUF012

    def prompt(self):
        attempts = self.np_random.permutation(self.attempts(int(self.answer)))
        listed = "".join(f"Attempt {place}: {attempt}\n" for place, attempt in enumerate(attempts, 1))
        return listed + super().prompt()

    def attempts(self, right):
        return right + np.arange(3) - self.np_random.integers(3)


class Program(TaughtSums):
    """Asks for code that reports an error. The reward works that out for itself."""

    def prompt(self):
        return f"Write code that fits {self.a} + {self.b}. It must print `error: E`, with E below 2."

    def grade(self, action):
        return action == self.expert_action()

    def expert_action(self):
        return f"```python\nfit({self.answer})\n```"
