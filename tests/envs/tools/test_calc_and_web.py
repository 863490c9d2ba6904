import re

import gymnasium as gym
import pytest

import spicegym
from spicegym.envs.tools.actions import Call
from spicegym.envs.tools.calc import tools
from spicegym.envs.tools.web.site import company
from spicegym.tasks.splits import as_in_format


def make(name, **arguments):
    return gym.make(f"ToolUse-{name}-v0", **arguments).unwrapped


def finish(env):
    while not any((step := env.step(env.expert_action()))[2:4]):
        pass
    return step[4]["success"]


def task_like(env, pattern):
    """Start the first task whose instruction fits, and give the pattern's groups."""
    index = next(i for i, task in enumerate(env.task_list) if re.search(pattern, task.instruction))
    return re.search(pattern, env.reset(options={"task": index})[0].rpartition("Task:")[2]).groups()


@pytest.mark.parametrize("name", ["Calc", "Web"])
@pytest.mark.parametrize("level", [1, 2, 3])
def test_the_expert_solves_each_level_and_submitting_nothing_does_not(name, level):
    for code, count in ((False, 60), (True, 4)):
        env = make(name, level=level, code=code, split="test")
        for task in range(count):
            env.reset(options={"task": task})
            assert finish(env)
    assert (
        spicegym.benchmarks.evaluate(
            env.spec.id, lambda _: "Answer: 0", env_args={"level": level}, episodes=20
        ).mean_reward
        == 0
    )


@pytest.mark.parametrize(("name", "level"), [("Calc", 1), ("Calc", 2), ("Calc", 3), ("Web", 2), ("Web", 3)])
def test_no_test_task_is_a_training_task_under_other_names_or_words(name, level):
    def content(task):
        """The formula that gives the answer, or the last page opened and the fact read from it."""
        answer = task.plan[-1].args[0]
        if isinstance(answer, Call):
            return tuple(sorted(re.findall(r"[\w.]+", str(answer))))
        looks = [str(step) for step in task.plan[:-1] if step.name != "scroll_down"]
        return (*(looks[-1:] if name == "Web" else looks), answer)

    train, test = (
        {*map(content, make(name, level=level, split=side).task_list)} for side in ("train", "test")
    )
    assert len(test) > 30 and len(train) > 2 * len(test) and not train & test


def test_the_tools_give_known_values():
    assert tools.decode("Khoor, zruog", 3) == "Hello, world" and tools.from_hex("6869") == "hi"
    assert tools.translate(tools.transcribe("ATGGCCTGGAAACATTAGGGG")) == "MAWKH"
    assert tools.reverse_complement("AACG") == "CGTT" and tools.count_bases("GGA")["G"] == 2


def test_an_answer_worked_out_from_the_wording_alone_is_accepted():
    env = make("Calc", level=2)
    price, rate, duty = map(float, task_like(env, r"costs (\d+) abroad.* is ([\d.]+), .* is (\d+)%"))
    assert env.step(f"Answer: {price * rate * (1 + duty / 100)}")[1] == 1
    env = make("Calc", level=3)
    origin, city, day, nights, feature = task_like(
        env, r"from (\w+) to (\w+) on a (\w+), and stay (\d+) .* offers (\w+)"
    )
    code = f"""fare = min(f["price"] for f in find_flights("{origin}", "{city}") if f["day"] == "{day}")
submit(fare + {nights} * min(h["nightly"] for h in find_hotels("{city}") if "{feature}" in h["features"]))"""
    assert env.step(code)[1] == 1


BROWSE = """import re
def find(pattern):
    page = view()
    while not re.search(pattern, page):
        page = scroll_down()
    return re.search(pattern, page)[1]
def follow(text):
    click_url(find(text + r"[^(\\n]*\\((/\\d+)"))
"""


def test_a_reader_of_the_site_finds_the_answer():
    env = make("Web", level=2)
    person, team = task_like(env, r"room of the mentor of (\w+ \w+) in the (\w+) team")
    steps = f"for text in ['Teams', '{team}', '{person}', 'Mentor']: follow(text)\nsubmit(find('Room: (.*)'))"
    assert env.step(BROWSE + steps)[1] == 1


def test_the_browser_shows_five_lines_and_opens_only_links_in_view():
    env = make("Web")
    env.reset(seed=0)
    teams, offices = re.findall(r"/\d+", env.step("view()")[0])[1:]
    assert "first page" in env.step("go_back()")[0]
    assert len(env.step(f"click_url('{teams}')")[0].splitlines()) == 1 + 5
    assert "No link" in env.step(f"click_url('{offices}')")[0]
    assert "lines 6 to 9 of 9" in env.step("scroll_down()")[0] and "end of" in env.step("scroll_down()")[0]
    assert "Larkfield" in env.step("go_back()")[0]
    assert finish(env)  # The expert goes on from wherever the agent is.


def test_a_pages_repr_does_not_follow_its_links():
    assert len(repr(company().people[0])) < 500


def test_the_webs_level_is_refused_beside_a_task_file_but_for_an_older_run(tmp_path):
    file = tmp_path / "tasks.jsonl"
    file.write_text('{"instruction": "What is 2 and 2?", "answer": 4}')
    with pytest.raises(spicegym.InputError, match="Leave it out with tasks="):
        make("Web", level=2, tasks=file)
    with as_in_format(1):
        assert make("Web", level=2, tasks=file).num_tasks == 1
