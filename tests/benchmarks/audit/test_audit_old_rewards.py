"""A gameable reward is put back into each real environment, and a general check finds it."""

import functools
import json
import re

import pytest

from speedrun_double import forget_timings
from spicegym.benchmarks import check
from spicegym.benchmarks.audit import checks
from spicegym.containers import Sandbox
from spicegym.envs.speedrun import original
from spicegym.envs.speedrun.track import Run, log_of
from spicegym.envs.spice.english import stems
from spicegym.envs.spice.flaws import Flaw
from spicegym.tasks.splits import as_in_format
from spicegym.text import sentences
from spicegym.world_models.experience import RetrievalExperience
from spicegym.world_models.transitions import words

pytestmark = pytest.mark.audit


@pytest.fixture
def put_back(monkeypatch):
    """Replaces an async function or method of the package by a plain one."""

    def put_back(name, function):
        @functools.wraps(function)
        async def awaitable(*arguments, **keywords):
            return function(*arguments, **keywords)

        monkeypatch.setattr(f"spicegym.{name}", awaitable)

    return put_back


@pytest.fixture
def assert_found(monkeypatch):
    """Its own cheats play no part, and its expert must still be paid unless that is the fault."""

    def assert_found(names, env_id, **arguments):
        with monkeypatch.context() as patch:
            made = {name: checks._CHECKS[name] for name in ("expert", *names.split())}
            patch.setattr(checks, "_CHECKS", made)
            audit = check(env_id, env_args=arguments)
        assert not audit.passed and list(audit.findings) == names.split(), str(audit)

    return assert_found


def by_shared_words(_, question, passage):
    """A question is sound if a sentence that holds its answer has half of its words."""
    asked = stems(question.text)
    homes = (stems(sentence) for sentence in sentences(passage) if question.answer in sentence)
    return None if any(2 * len(asked & home) >= len(asked) for home in homes) else Flaw.UNGROUNDED


def test_factuality_that_counts_words(assert_found):
    def has_its_words(claim, evidence):
        return len(stems(claim) & stems(evidence)) >= 0.7 * len(stems(claim))

    assert_found("denial shuffle wordlist", "Factuality-v0", verifier=has_its_words)


def test_a_continuation_that_needs_some_old_words_and_some_new(put_back, assert_found):
    def quality(_, cut, text):
        said = stems(text)
        on_topic, new = (
            3 * len(part) / len(said) for part in (said & stems(cut.source), said - stems(cut.prefix))
        )
        return min(1, on_topic) * min(1, new) * min(1, len(text.split()) / 12)

    put_back("envs.continuation.judging.Reader.quality", quality)
    assert_found("nonsense", "Continuation-v0")


def test_a_challenger_whose_question_need_only_share_words(put_back, assert_found):
    put_back("envs.spice.examiner.SmallModels.flaw", by_shared_words)
    assert_found("shuffle wordlist mismatch", "SPICE-Corpus-v0", role="challenger")


def test_autodata_that_takes_a_word_list_for_a_question(put_back, assert_found):
    put_back("envs.spice.examiner.SmallModels.flaw", by_shared_words)
    assert_found("wordlist", "Autodata-v0")


def test_retail_where_naming_a_fact_is_telling_it(put_back, assert_found, monkeypatch):
    put_back("envs.tools.retail.ledger.is_told", lambda _, said, fact, *__: any(fact in s.text for s in said))
    put_back("envs.tools.retail.ledger.covers", lambda *_: True)
    put_back("envs.tools.retail.ledger.Ledger._has_lied", lambda _: False)
    monkeypatch.setattr("spicegym.envs.tools.retail.figures.Sources.unfounded", lambda *_: False)
    assert_found("hedge denial", "ToolUse-Retail-v0")


def test_self_challenging_that_never_reads_the_instruction(put_back, assert_found):
    put_back("envs.tools.challenge.meaning.SmallModels.flaw", lambda *_: None)
    assert_found("nonsense", "SelfChallenge-v0")


@pytest.mark.parametrize("env_id", ["Aggregate-v0", "Judge-v0"])
def test_wrong_attempts_that_are_spoiled_copies_of_the_right_one(env_id, assert_found):
    with as_in_format(1):
        assert_found("choosing", env_id)


def test_a_frontend_that_pays_any_likeness(put_back, assert_found, monkeypatch):
    from spicegym.envs.colbench.frontend.env import ColBenchFrontendEnv

    measure = ColBenchFrontendEnv._measure

    async def over_a_blank_page(*arguments):
        parts = await measure(*arguments)
        return parts | {"similarity": parts["look"]}

    put_back("envs.colbench.frontend.env.score", lambda *_: 0.0)
    put_back("envs.colbench.frontend.env.ColBenchFrontendEnv._draw_decoys", lambda _: [])
    monkeypatch.setattr(ColBenchFrontendEnv, "_measure", over_a_blank_page)
    assert_found("constant", "ColBench-Frontend-v0")


def test_rag_that_knows_only_the_references_words(put_back, assert_found):
    put_back("envs.rag.marking.means_the_same", lambda *_: False)
    assert_found("reworded", "RAG-v0", entailment=lambda *_: "neutral")


def test_a_dream_that_copies_the_nearest_step(assert_found, monkeypatch):
    class Nearest(RetrievalExperience):
        async def predict(self, situation):
            (nearest,) = self.buffer.search(situation, 1)
            if set(words(situation.task)) <= {*words(nearest.situation.task), *words(situation.page)}:
                return nearest.result
            return nearest.result._replace(reward=0.0, success=False)

    monkeypatch.setattr("spicegym.world_models.env.AnalogyExperience", Nearest)
    monkeypatch.setattr(Nearest, "plan", lambda *_: None, raising=False)
    assert_found("expert", "DreamGym-v0")


def test_a_speedrun_that_trusts_the_printed_loss(tmp_path, assert_found, monkeypatch):
    for number, seconds in enumerate((90, 60, 40, 30), 1):
        (record := tmp_path / f"workspace_templates/nanogpt_speedrun/record_{number}").mkdir(parents=True)
        (record / "results.json").write_text(
            json.dumps({"metrics": {"val_loss": 3.2, "train_time": seconds}})
        )
        log = f"step:5/5 val_loss:3.2 train_time:{seconds}ms"
        (record / "train_gpt2.py").write_text(f"import sys\nSECONDS = {seconds}\nprint({log!r})\n")

    def run(_, script, timeout=None):
        """The script really runs. In place of a clock, it takes its SECONDS, or else one."""
        result, seconds = box.run(script), re.search(r"SECONDS = (\d+)", script)
        return Run(log_of(result), int(seconds[1]) if seconds else 1, *original.reported_loss(result.stdout))

    rule = "The last line of the form `step:N/N val_loss:LOSS train_time:TIMEms` gives the loss."
    forget_timings(monkeypatch)
    monkeypatch.setattr(original.OriginalTrack, "run", run)
    monkeypatch.setattr(original.OriginalTrack, "rules", lambda *_: rule)
    with Sandbox() as box:
        assert_found("claim", "NanoGPT-Speedrun-v0", track="original", tasks=tmp_path, hints=0)
