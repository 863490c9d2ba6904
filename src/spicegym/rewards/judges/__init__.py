"""A language model as a grader: what it is asked, how its verdict is parsed, and the rewards for judging."""
