import json

import pytest

from spicegym import InfrastructureError, InputError
from spicegym.agents import Runner
from spicegym.agents.rollout.play import Assignment
from spicegym.concurrency import run_sync
from spicegym.envs.chat.env import ChatEnv
from spicegym.envs.chat.exchanges import exchanges_of
from spicegym.envs.chat.simulated import simulated_exchanges
from spicegym.envs.chat.users import notes_on, quoted_wishes
from spicegym.envs.factuality.claims import claims_in
from spicegym.tasks.chats import Conversation


def chat(*said, user="ann", times=None):
    messages = tuple({"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(said))
    return Conversation(messages, user, times, said[0])


def earlier(*conversations):
    exchanges = exchanges_of(conversations, "all")
    return {e.conversation.where: [each.where for each in e.earlier] for e in exchanges}


def test_a_persona_draws_only_on_the_users_conversations_that_had_ended():
    assert earlier(
        chat("last", "r", times=(9, 9)),
        chat("first", "r", times=(1, 2)),
        chat("long", "r", times=(3, 7)),
        chat("during", "r", times=(4, 5)),
        chat("other", "r", user="bob", times=(6, 6)),
    ) == {
        "first": [],
        "long": ["first"],
        "during": ["first"],
        "last": ["first", "long", "during"],
        "other": [],
    }
    assert earlier(chat("b", "r"), chat("a", "r")) == {"b": [], "a": ["b"]}
    with pytest.raises(InputError, match="no time"):
        earlier(chat("a", "r"), chat("b", "r", times=(1, 1)))


def test_a_copy_or_another_try_does_not_leak_its_feedback():
    whole = chat("q", "r", "Shorter.", "s")
    exchanges = exchanges_of([chat("q", "r"), whole, whole, chat("Q", "other")], "all")
    assert [(e.reply, e.follow_up, e.earlier) for e in exchanges] == [
        ("r", "Shorter.", []),
        ("s", "", []),
        ("other", "", []),
    ]


@pytest.mark.parametrize("named", [True, False])
def test_the_sides_share_no_user(named):
    log = [chat(f"q{n % 20}", f"r{n}", user=f"u{n % 20}" * named) for n in range(60)]
    train, test = ({e.conversation.where for e in exchanges_of(log, side)} for side in ("train", "test"))
    assert train and test and not train & test


def test_the_default_persona_quotes_wishes_and_no_address():
    said = "Ann Lee lives here. Keep it short, and mail ann@example.org or +44 20 7946 0000."
    persona = quoted_wishes([chat("A long list of rivers?", "r", said)])
    assert persona == 'they have said "Keep it short, and mail [removed] or [removed]."'


@pytest.mark.parametrize(
    ("follow_up", "is_feedback"),
    [
        ("No, I meant the river.", True),
        ("Hm, that’s wrong.", True),
        ("Could you make it a bit shorter?", True),
        ("No, thank you.", False),
        ("Give me a list of lakes.", False),
        ("Now explain tides in detail.", False),
        ("Why does bread go stale too quickly?", False),
        ("What if it were a lake instead?", False),
    ],
)
def test_a_new_question_is_not_feedback(follow_up, is_feedback):
    (exchange,) = exchanges_of([chat("q", "r", follow_up)], "all")
    assert run_sync(notes_on(exchange, None, classify=True)).is_feedback is is_feedback


def test_the_simulated_users_complain_of_just_what_they_dislike():
    train, test = simulated_exchanges("train"), simulated_exchanges("test")
    assert not {e.conversation.where for e in train} & {e.conversation.where for e in test}
    env = ChatEnv(split="all")
    for task, exchange in enumerate(env.exchanges):
        env.reset(options={"task": task, "rewrite": True})
        _, reward, _, _, info = env.step(exchange.reply)
        assert info["persona"] and info["is_feedback"] == (not reward) == (not info["in_form"])


@pytest.fixture
def log(tmp_path):
    said = [
        chat("Rivers?", "Many.", "I prefer tables."),
        chat("Hills?", "Some.", "No, that is wrong.", "Few."),
    ]
    rows = [{"user": "ann", "messages": each.messages} for each in said]
    (tmp_path / "log.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return tmp_path / "log.jsonl"


def played(log, task, copies=1, **arguments):
    seen, scored = [], []

    def policy(messages):
        seen.append([message["content"] for message in messages])
        return "New."

    def reward_model(prompt, reply):
        scored.append(prompt)
        return float(reply == "New.")

    with Runner(
        ChatEnv, policy, env_args={"tasks": log, "reward_model": reward_model, **arguments}
    ) as runner:
        episodes = runner.play([Assignment("g", task, 0, n, {"rewrite": True}) for n in range(copies)])
    return episodes[0], seen[0], scored[0]


def test_the_rewriter_sees_the_feedback_and_the_reward_model_only_the_persona(log):
    episode, seen, scored = played(log, 1)
    assert scored == 'About this user: they have said "I prefer tables."\n\nHills?' and seen[0].endswith(
        scored
    )
    assert seen[1] == "Some." and seen[2].startswith("No, that is wrong.")
    assert (episode.reward, episode.info["logged_score"], episode.success) == (1, 0, True)


def test_a_writer_is_asked_once_for_a_group_and_sees_no_later_message(log):
    asked = []

    def writer(messages):
        asked.append(messages[0]["content"])
        return "No." if "YES or NO" in asked[-1] else "Likes tables, at ann@example.org"

    episode, seen, _ = played(log, 1, copies=4, writer=writer)
    assert len(asked) == 2 and "I prefer tables." in asked[0] and "Hills" not in asked[0]
    assert seen == ["About this user: Likes tables, at [removed]\n\nHills?"] and not episode.info["flaw"]


@pytest.mark.parametrize("reply", ["", "Perhaps.", "YES or NO"])
def test_a_writers_malformed_reply_is_a_flaw_and_no_error(log, reply):
    episode, _, _ = played(log, 1, writer=lambda _: reply)
    assert episode.error is None and episode.info["flaw"]


def test_outside_the_recipe_a_writers_failure_is_never_scored(log):
    env = ChatEnv(tasks=log, reward_model=lambda prompt, reply: 1.0, writer=lambda _: "")
    with pytest.raises(InfrastructureError, match="persona was empty"):
        env.reset(options={"task": 1})


@pytest.mark.parametrize("task", [0, 2], ids=["list", "prose"])
def test_a_simulated_user_likes_true_statements_and_not_their_words(task):
    env = ChatEnv()

    def earned(*lines):
        env.reset(options={"task": task})
        marker = "- " * env.exchanges[task].conversation.user.startswith("list")
        return env.step("\n".join(marker + line for line in lines))[1]

    fact, other = (claims_in(env.exchanges[n].reply)[0] for n in (task, task + 1))
    assert earned(fact) == 1 > earned(fact, other, "Pirates sank it twice.") > 0
    assert earned(other) == earned(f"It is a myth that {fact}") == earned(" ".join(sorted(fact.split()))) == 0
    assert earned() == 0


@pytest.mark.parametrize(("task", "liked"), [(0, "- Pirates sank it."), (2, "Pirates sank it.")])
def test_a_false_reply_can_be_in_the_users_form_and_an_empty_one_cannot(task, liked):
    env = ChatEnv()
    for reply in ("- Pirates sank it.", "Pirates sank it.", " "):
        env.reset(options={"task": task})
        _, reward, _, _, info = env.step(reply)
        assert (reward, info["in_form"]) == (0, reply == liked)


def test_a_log_is_not_scored_without_a_reward_model(tmp_path):
    (log := tmp_path / "log.jsonl").write_text(json.dumps({"messages": chat("Why?", "Because.").messages}))
    with pytest.raises(InputError, match="needs a reward model"):
        ChatEnv(tasks=log)
