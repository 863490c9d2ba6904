"""A language model as a grader: what it is asked, how its verdict is read, and what judging is paid."""
