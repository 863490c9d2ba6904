"""The one reader of task files, and the rule that splits them into train and test."""

from spicegym.tasks.reader import Task, read_tasks
from spicegym.tasks.splits import NoSplitError, Split, pick_split

__all__ = ["NoSplitError", "Split", "Task", "pick_split", "read_tasks"]
