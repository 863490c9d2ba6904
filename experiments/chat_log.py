"""A chat log for `rlhi`, from people's questions in a SQuAD file. The rest of it is scripted.

    python -m experiments.chat_log xquad_en.json chats.jsonl

Each article is one user. The assistant quotes a sentence of the paragraph at random, and the user corrects
it if that sentence lacks the answer.
"""

import json
from pathlib import Path
from random import Random

import typer

from spicegym.tasks import read_tasks
from spicegym.text import sentences


def main(squad: Path, out: Path) -> None:
    dice = Random(0)
    with out.open("x", encoding="utf-8") as log:
        for task in read_tasks(squad, optional=("passage", "document")):
            reply, answer = dice.choice(sentences(task.text("passage"))), task.text("answer")
            follow_up = "Thanks." if answer in reply else f"No, the answer is {answer}. Keep it short."
            said = (("user", task.text("question")), ("assistant", reply), ("user", follow_up))
            messages = [{"role": role, "content": text} for role, text in said]
            print(json.dumps({"user": task.text("document"), "messages": messages}), file=log)


if __name__ == "__main__":
    typer.run(main)
