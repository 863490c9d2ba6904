"""Small sound environments, into which the audit's tests plant faults."""

import re

import gymnasium as gym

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
