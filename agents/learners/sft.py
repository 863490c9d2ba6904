"""Supervised fine-tuning on the actions of episodes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from spicegym.agents.learners.learner import Learner, Metrics
from spicegym.episodes import Episode, Group, scored
from spicegym.model import Message, Model, Request, Tokens


class SFT(Learner):
    """Imitates every action that it is given, each distinct one once, so filter episodes first.

    The loss is the mean over replies of each one's mean cross-entropy, so short answers are not drowned out.
    """

    def __init__(
        self,
        model: Model,
        *,
        learning_rate: float = 1e-4,
        max_grad_norm: float = 1.0,
        micro_batch_tokens: int = 1024,
    ) -> None:
        super().__init__(model, learning_rate, max_grad_norm, micro_batch_tokens)

    def _learn(self, groups: Sequence[Group]) -> Metrics:
        turns = (tokens for group in groups for episode in scored(group) for tokens in self._tokens(episode))
        samples = list({(tokens.prompt, tokens.reply): tokens for tokens in turns}.values())
        metrics = self._descend(samples, lambda _, logprobs: -logprobs.mean() / len(samples))
        return {**metrics, "trained_tokens": sum(len(sample.reply) for sample in samples)}

    def _tokens(self, episode: Episode) -> Iterator[Tokens]:
        """The sampled ids where this model drew them; anyone else's text is encoded here."""
        chat, sampling = self.model.chat, episode.sampling or self.model.sampling
        messages: list[Message] = []
        for turn in episode.turns:
            messages.append({"role": "user", "content": turn.observation})
            if turn.tokens and turn.tokens.sampler == self.model.identity:
                yield replace(turn.tokens, temperature=1.0)
            else:
                prompt = chat.prompt(Request(messages, sampling, seed=0, tools=episode.tools))
                reply = chat.reply_ids(turn.action)
                reply = reply[: chat.room(prompt, sampling.max_context, len(reply))]
                yield Tokens(prompt, reply, (), 1.0, self.model.version, sampler="")
            messages.append({"role": "assistant", "content": turn.action})
