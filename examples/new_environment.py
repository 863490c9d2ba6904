"""A new environment. Try it with: spicegym play examples/new_environment.py:Bisect"""

import re

import spicegym


class Bisect(spicegym.TextEnv):
    """Find a number from 1 to 100. Each guess is paid for the share of numbers that it rules out."""

    def begin(self, task: int) -> str:
        self.secret = int(self.np_random.integers(1, 101))
        self.hidden = str(self.secret)
        self.low, self.high = 1, 100
        return "I am thinking of a number from 1 to 100. Reply with one guess."

    def respond(self, action: str) -> spicegym.Outcome:
        guesses = [int(digits) for digits in re.findall(r"\b\d{1,3}\b", action)]
        if guesses == [self.secret]:
            return spicegym.Outcome(score=1.0, observation="Right.")
        if len(guesses) != 1:
            hint = "Reply with exactly one number."
        elif guesses[0] < self.secret:
            hint, self.low = "Higher.", max(self.low, guesses[0] + 1)
        else:
            hint, self.high = "Lower.", min(self.high, guesses[0] - 1)
        ruled_out = 99 - (self.high - self.low)
        return spicegym.Outcome(score=ruled_out / 200, observation=hint, done=False)

    def expert_action(self) -> str:
        return str((self.low + self.high) // 2)
