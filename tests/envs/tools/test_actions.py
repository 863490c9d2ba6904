from spicegym.envs.tools.actions import read_action


def test_code_in_reasoning_that_was_cut_off_is_not_run():
    assert read_action("<think>Perhaps\n```python\nsubmit(1)\n```\nor", {"submit"}).kind == "unreadable"
