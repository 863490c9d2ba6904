import random
from dataclasses import replace
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spicegym import InputError
from spicegym.envs.actions import REFUSAL
from spicegym.envs.shop import generated
from spicegym.envs.shop.browser import read_action
from spicegym.envs.shop.catalogue import Goal, Product, grade, type_match
from spicegym.envs.shop.env import ShopEnv
from spicegym.seeds import derive_seed

MUG = Product(
    "m", "Blue mug", "mug", ("home", "kitchen"), frozenset(["mug"]), ("glass", "stackable"), {}, price=10.0
)
GOAL = Goal("", MUG, ("glass", "stackable"), {"color": "red", "size": "large"}, budget=10.0)
LONG_TITLE = replace(MUG, nouns=frozenset("abcde"))
HALF_RIGHT = replace(MUG, kind="cup", category=("home",), nouns=frozenset("a"))


def shop_until_end(env, choose):
    steps = []
    while not steps or not (steps[-1][2] or steps[-1][3]):
        steps.append(env.step(choose()))
    return steps


def test_webshops_reward():
    assert grade(GOAL, MUG, GOAL.options)[0] == 1
    assert grade(GOAL, MUG, {"color": "red"})[0] == pytest.approx(0.8)
    assert grade(GOAL, MUG, {})[0] == pytest.approx(0.6)
    assert grade(replace(GOAL, product=LONG_TITLE), HALF_RIGHT, {"color": "red"})[0] == pytest.approx(0.4)
    assert grade(replace(GOAL, budget=9.99), MUG, GOAL.options)[0] == pytest.approx(0.8)


def test_each_branch_of_the_type_factor():
    assert type_match(LONG_TITLE, replace(MUG, nouns=frozenset("z"))) == 0
    assert type_match(replace(MUG, nouns=frozenset("abcdefghijk")), HALF_RIGHT) == 0.1
    assert (
        type_match(LONG_TITLE, HALF_RIGHT) == type_match(replace(MUG, nouns=frozenset()), HALF_RIGHT) == 0.5
    )
    for change in ({"nouns": frozenset("ab")}, {"kind": "mug"}, {"category": MUG.category}):
        assert type_match(LONG_TITLE, replace(HALF_RIGHT, **change)) == 1


@pytest.mark.parametrize(
    ("wanted", "chosen"),
    [
        ("large", "x-large"),
        ("sugar free", "sugar"),
        ("12 ounce (pack of 1)", "12 ounce (pack of 6)"),
        ("small", "large"),
        ("dark green", "dark red"),
        ("tan", "standard"),
    ],
)
def test_options_that_webshop_would_confuse_do_not_match(wanted, chosen):
    for a, b in ((wanted, chosen), (chosen, wanted)):
        assert grade(replace(GOAL, options={"size": a}), MUG, {"size": b})[1]["options"] == 0
    assert grade(replace(GOAL, options={"size": wanted}), MUG, {"color": wanted})[1]["options"] == 0


def test_an_attribute_matches_whole_words_only():
    goal = replace(GOAL, attributes=("tin",))
    assert grade(goal, replace(MUG, title="Satin mug"), {})[1]["attributes"] == 0
    assert grade(goal, replace(MUG, description="Made of Tin."), {})[1]["attributes"] == 1


@pytest.mark.parametrize(
    ("reply", "action"),
    [
        ("click[red]", "click[red]"),
        ("I could click[red], but: Click[ Buy  Now ]", "click[buy now]"),
        ("<think>click[buy now]</think><action>click[red]</action> click[buy now]", "click[red]"),
        ("<think>click[red]", None),
        ("click[blue]", None),
        ("search[mug]", None),
        ("red", None),
    ],
)
def test_reading_a_reply(reply, action):
    assert read_action(reply, "mug\n[red] [buy now]") == action


@pytest.mark.parametrize("level", generated.LEVELS)
def test_the_expert_succeeds_from_the_start_with_listed_actions(level):
    env = ShopEnv(level=level, split="all")

    def expert():
        assert env.expert_action() in env.legal_actions() and len(env.legal_actions()) <= 16
        return env.expert_action()

    for task in range(0, env.num_tasks, level**2):
        env.reset(options={"task": task})
        steps = shop_until_end(env, expert)
        assert steps[-1][1] == 1 and steps[-1][4]["success"] and (level > 1 or len(steps) == 4)


@given(st.sampled_from(generated.LEVELS), st.integers(0, 10**6), st.lists(st.integers(0, 99), max_size=20))
def test_every_listed_action_works_and_the_expert_recovers_from_any_walk(level, seed, walk):
    env = ShopEnv(level=level, max_turns=40)
    env.reset(seed=seed)
    for number in walk:
        legal = [action for action in env.legal_actions() if action != "click[buy now]"]
        page, reward, *_ = env.step(legal[number % len(legal)])
        assert reward == 0 and not page.startswith(REFUSAL)
    assert shop_until_end(env, env.expert_action)[-1][4]["success"]


def test_an_illegal_action_changes_nothing_and_there_are_no_shortcuts():
    env = ShopEnv(level=2)
    prompt, _ = env.reset(seed=0)
    assert env.step("click[buy now]")[0] == f"{REFUSAL}\n{prompt}"
    results = env.step(env.expert_action())[0]
    unlisted = next(p.id for p in generated.catalogue(2).products if p.id not in results)
    for action in ("search[mug]", f"click[{unlisted}]", "click[buy now]", "click[< prev]"):
        assert env.step(action)[:3] == (f"{REFUSAL}\n{results}", 0, False)
    env.step("click[back to search]")
    assert env.step(f"search[{unlisted}]")[0].startswith("No results.")


def test_results_come_ten_a_page_up_to_fifty():
    env = ShopEnv(level=3)
    env.reset(seed=0)
    pages = [env.step("search[steel]")[0]]
    while "click[next >]" in env.legal_actions():
        pages.append(env.step("click[next >]")[0])
    assert [page.count("$") for page in pages] == [10] * 5 and all("steel" in page for page in pages)
    assert env.step("click[< prev]")[0] == pages[3]


def test_level_one_is_not_solved_by_chance_or_by_any_fixed_positions():
    env, dice = ShopEnv(), random.Random(0)

    def success(choose):
        results = []
        for task in range(0, env.num_tasks, 3):
            env.reset(options={"task": task})
            results.append(choose()[-1][4]["success"])
        return fmean(results)

    def blind(product, option):
        env.step(env.legal_actions()[0])
        env.step(env.legal_actions()[product])
        env.step(env.legal_actions()[option])
        return [env.step("click[buy now]")]

    assert success(lambda: shop_until_end(env, lambda: dice.choice(env.legal_actions()))) < 0.06
    assert all(success(lambda p=p, o=o: blind(p, o)) < 0.13 for p in range(4) for o in range(4))


@pytest.mark.parametrize(("level", "fingerprint"), [(1, 171969), (2, 479316), (3, 252860)])
def test_the_tasks_never_change_and_the_sides_share_no_request(level, fingerprint):
    train, test = (generated.goals(level, split) for split in ("train", "test"))
    assert len(test) >= 200 and not {goal.key for goal in train} & {goal.key for goal in test}
    bought = [{(goal.product.id, *goal.options.values()) for goal in side} for side in (train, test)]
    assert not bought[0] & bought[1]
    assert derive_seed(*((goal.instruction, goal.product.id) for goal in test)) % 10**6 == fingerprint


@pytest.mark.parametrize("bad", [{"level": 4}, {"level": "1"}, {"catalogue": "a.json"}, {"columns": "a=b"}])
def test_bad_arguments(bad):
    with pytest.raises(InputError):
        ShopEnv(**bad)
