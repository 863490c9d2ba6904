"""A transformers model, run on packed tokens where its architecture allows."""

import logging
from typing import Any

import numpy as np
import torch
from torch import Tensor

from spicegym.llm.local.attention import IMPLEMENTATION, Layout, TreeLayout
from spicegym.llm.local.prefix_tree import PrefixTree

_log = logging.getLogger("spicegym")
_PACKABLE_LAYERS = {"full_attention", "sliding_attention"}
# With these, a token's rotation depends on the longest sequence in its batch.
_BATCH_DEPENDENT_ROPE = ("dynamic", "longrope")


class Network:
    def __init__(self, module: Any, share_prefixes: bool = True) -> None:
        # Dropout would make the learner's probabilities differ from the sampler's.
        self.module = module.eval()
        self.config = module.config.get_text_config()
        self.device: torch.device = module.device
        self.shares_prefixes = share_prefixes and self._try_packing()
        if share_prefixes and not self.shares_prefixes:
            _log.info("%s cannot share prompts between samples; using the plain pass.", type(module).__name__)

    def hidden(self, tokens: np.ndarray, positions: np.ndarray, layout: Layout) -> Tensor:
        """The last layer's state for each packed token."""
        output = self.module.base_model(
            input_ids=torch.as_tensor(tokens, device=self.device)[None],
            position_ids=torch.as_tensor(positions, device=self.device)[None],
            # Any four-dimensional mask stops transformers from building a quadratic one.
            attention_mask=torch.ones(1, 1, 1, 1, dtype=torch.bool, device=self.device),
            use_cache=False,
            packed_layout=layout,
        )
        states: Tensor = output.last_hidden_state[0]
        return states

    def tree_hidden(self, tree: PrefixTree) -> Tensor:
        return self.hidden(tree.tokens, tree.positions, TreeLayout(tree, self.device))

    def logits(self, hidden: Tensor) -> Tensor:
        """In the network's own precision."""
        logits: Tensor = self.module.get_output_embeddings()(hidden)
        if scale := getattr(self.config, "logit_scale", None):
            logits = logits * scale
        if divisor := getattr(self.config, "logits_scaling", None):
            logits = logits / divisor
        if cap := getattr(self.config, "final_logit_softcapping", None):
            logits = torch.tanh(logits / cap) * cap
        return logits

    def plain_logits(self, sequence: tuple[int, ...]) -> Tensor:
        """Logits at every position of one sequence, by the model's own forward pass."""
        logits: Tensor = self.module(torch.tensor([sequence], device=self.device), use_cache=False).logits[0]
        return logits

    @torch.no_grad()
    def _try_packing(self) -> bool:
        """Switch to packed attention if that gives the model's own results on a small tree."""
        layers = set(getattr(self.config, "layer_types", None) or ())
        rope = str(getattr(self.config, "rope_parameters", ""))
        if not layers <= _PACKABLE_LAYERS or any(kind in rope for kind in _BATCH_DEPENDENT_ROPE):
            return False
        original = self.module.config._attn_implementation
        if original != "sdpa" or not self.module._can_set_attn_implementation():
            return False
        decoy, probe = (5, 6, 7, 8, 9, 10, 11, 12), (5, 6, 13, 14, 15)
        tree = PrefixTree([decoy, probe])
        expected = self.plain_logits(probe).float()
        try:
            self.module.set_attn_implementation(IMPLEMENTATION)
            packed = self.logits(self.tree_hidden(tree)[tree.paths[1]]).float()
            # Whatever the rounding, a branch must not feel the tokens of the branch beside it.
            other = PrefixTree([(5, 6, *reversed(decoy[2:])), probe])
            beside_other = self.logits(self.tree_hidden(other)[other.paths[1]]).float()
            isolated = torch.allclose(packed, beside_other, atol=1e-4)
            tolerance = 1e-3 if self.module.dtype == torch.float32 else 0.1
            if isolated and (packed - expected).norm() <= tolerance * expected.norm():
                return True
        except Exception as error:  # Each architecture fails in its own way; all of them mean no.
            _log.debug("The packed pass failed: %r", error)
        self.module.set_attn_implementation(original)
        return False
