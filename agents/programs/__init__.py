"""A user's own agent program as the player. docs/guides/agents.md says what it is given.

`player` plays an episode: `launching` runs the program, whose requests reach the `gateway`, which reads them
by `apis` and hands them to that episode's `session`.
"""
