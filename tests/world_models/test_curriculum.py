import json

import gymnasium as gym
import pytest

from spicegym import InputError
from spicegym.envs.shop import generated
from spicegym.episode import Episode, Turn
from spicegym.world_models import ReplayBuffer, replay
from spicegym.world_models.curriculum import Curriculum, task_value
from spicegym.world_models.real import prompts_of, record


def group(wins, prompt="task", task=0):
    return [Episode(task=task, turns=[Turn(prompt, f"try {n}", float(n < wins))]) for n in range(8)]


def harder(chat):
    return f"Task: {json.loads(chat[0]['content'].split(chr(10) * 2)[1])} in the dark"


@pytest.mark.parametrize(("wins", "value"), [(4, 0.25), (6, 0.1875), (1, 0.109375), (8, 0)])
def test_a_tasks_value_is_the_variance_of_its_rewards(wins, value):
    assert task_value(group(wins)) == value


def test_a_task_that_is_graded_at_random_has_no_value():
    assert task_value([Episode(turns=[Turn("task", "same", reward)]) for reward in (0.0, 1.0)]) == 0


def test_the_most_varied_tasks_are_parents_up_to_the_share():
    curriculum = Curriculum(ReplayBuffer(), held_out=["B in the dark"], writer=harder)
    curriculum.observe(
        group(w, name, n) for n, (name, w) in enumerate({"a": 1, "b": 3, "c": 4, "d": 8}.items())
    )
    assert curriculum.draw(3) == []
    assert [curriculum.variation(task) for task in curriculum.draw(7)] == [("c in the dark", 2)]
    assert [curriculum.variation(task) for task in curriculum.draw(99)] == [("a in the dark", 0)]


def test_variations_by_rule_are_new_never_held_out_playable_and_resumable():
    episodes, held_out = record("Shop-v0", 200), prompts_of("Shop-v0")
    buffer = ReplayBuffer(episodes)
    first, second = (Curriculum(buffer, held_out=held_out, share=1) for _ in range(2))
    first.observe(group(4, e.turns[0].observation, e.task) for e in episodes[:60])
    second.restore(json.loads(json.dumps(first.state())))
    tasks = first.draw(60)
    assert second.draw(60) == tasks and second.variations == first.variations
    prompts = {variation.prompt for variation in first.variations}
    assert len(prompts) == len(tasks) > 30 and not prompts & {*held_out, *buffer.regularities.tasks}
    env = gym.make("DreamGym-v0", experience=buffer, curriculum=first)
    prompt, _ = env.reset(options={"task": tasks[0]})
    assert prompt == first.variations[0].prompt and "[1]" in env.step("search[mug]")[0]
    assert replay("Shop-v0", group(4, prompt, tasks[0])[:1]) == [None]


@pytest.mark.parametrize("level", [1, 2])
def test_a_test_task_in_other_words_is_no_variation(level):
    episodes = record("Shop-v0", 400, env_args={"level": level}, noise=0)
    buffer, parent = ReplayBuffer(episodes), group(4, episodes[0].turns[0].observation)
    held_out = prompts_of("Shop-v0", env_args={"level": level})

    def drawn(task):
        curriculum = Curriculum(buffer, held_out=held_out, share=1, writer=lambda _: f"Task: {task}")
        curriculum.observe([parent])
        return curriculum.draw(1)

    for goal in generated.goals(level, "test")[:5]:
        wanted = f"{goal.product.kind}, {', '.join(goal.attributes)}, {goal.options['color']}"
        assert not drawn(f"Please get me this, for at most $90: {wanted}")
    assert drawn("Buy a purple titanium kettle.")


def test_a_test_episode_is_no_parent():
    with pytest.raises(InputError, match="test split"):
        Curriculum(ReplayBuffer(), held_out=[]).observe([record("Shop-v0", 2, env_args={"split": "test"})])
