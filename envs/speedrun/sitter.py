"""Runs in the box, and puts the exam to a trained model. The script can rewrite it, so it is not trusted."""

import ast
import os
import sys
import types
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

SCRIPT, VOCABULARY = "train_gpt2.py", 50257
_ROWS_AT_ONCE = 4096


class Sitter:
    def __init__(self) -> None:
        """Runs the script only as far as `load_model`, so that it does not train again."""
        tree = ast.parse(Path(SCRIPT).read_bytes())
        names = [node.name if isinstance(node, ast.FunctionDef) else "" for node in tree.body]
        tree.body = tree.body[: names.index("load_model") + 1]
        script = sys.modules["train_gpt2"] = types.ModuleType("train_gpt2")
        script.__file__ = sys.argv[0] = SCRIPT
        exec(compile(tree, SCRIPT, "exec"), vars(script))
        self._predict: Callable[[torch.Tensor], torch.Tensor]
        self._predict, self.window = script.load_model("model.pt")

    @torch.no_grad()
    def logits(self, tokens: np.ndarray) -> torch.Tensor:
        """Every call has a whole window, so that compiled code takes one path."""
        padded = np.pad(tokens.astype(np.int64), (0, self.window - len(tokens)))
        return self._predict(torch.from_numpy(padded))[: len(tokens), :VOCABULARY]

    def claim(self, rank: int, ranks: int) -> None:
        """Write this process's share of the text's losses."""
        text, losses = np.fromfile("text.bin", "<u2"), np.memmap("losses.bin", "<f4", "r+")
        for start in range(rank * self.window, len(losses), ranks * self.window):
            tokens = text[start : start + self.window + 1]
            logits = self.logits(tokens[:-1])
            targets = torch.from_numpy(tokens[1:].astype(np.int64)).to(logits.device)
            parts = [
                torch.nn.functional.cross_entropy(rows.float(), wanted, reduction="none")
                for rows, wanted in zip(
                    logits.split(_ROWS_AT_ONCE), targets.split(_ROWS_AT_ONCE), strict=True
                )
            ]
            losses[start : start + len(targets)] = torch.cat(parts).cpu().numpy()
        losses.flush()
        Path("window.txt").write_text(str(self.window))

    def answer(self) -> None:
        """Write the logits of the token that follows an opening."""
        row = self.logits(np.fromfile("opening.bin", "<u2"))[-1]
        row.float().cpu().numpy().astype("<f4").tofile("logits.bin")


if __name__ == "__main__":
    Sitter().claim(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]))
