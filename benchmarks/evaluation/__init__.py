"""How well an agent plays an environment or a suite."""

from spicegym.benchmarks.evaluation.comparison import Comparison as Comparison
from spicegym.benchmarks.evaluation.comparison import compare as compare
from spicegym.benchmarks.evaluation.launch import evaluate as evaluate
from spicegym.benchmarks.evaluation.playing import play_tasks as play_tasks
from spicegym.benchmarks.evaluation.rescoring import rescore as rescore
from spicegym.benchmarks.evaluation.summary import Evaluation as Evaluation
from spicegym.benchmarks.evaluation.summary import summarise as summarise
from spicegym.episode import warn_if_cut_off as warn_if_cut_off
