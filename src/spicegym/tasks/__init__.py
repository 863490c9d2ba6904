"""The one reader of task files, and the rule that splits them into train and test."""

from spicegym.tasks.reader import Task as Task
from spicegym.tasks.reader import read_tasks as read_tasks
from spicegym.tasks.splits import NoSplitError as NoSplitError
from spicegym.tasks.splits import Split as Split
from spicegym.tasks.splits import pick_split as pick_split
