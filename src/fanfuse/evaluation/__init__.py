"""Measures whether fan-out helps on your own questions, and says why a search missed."""

from fanfuse.errors import require_extra

with require_extra("eval"):
    from fanfuse.evaluation.analysis.presence import presence
    from fanfuse.evaluation.datasets.beir import read_beir
    from fanfuse.evaluation.datasets.dataset import Dataset, Question
    from fanfuse.evaluation.datasets.question_file import read_questions
    from fanfuse.evaluation.datasets.rewrites_file import read_rewrites
    from fanfuse.evaluation.evaluator import evaluate
    from fanfuse.evaluation.experiment.replay import Replay
    from fanfuse.evaluation.question_generation import generate_questions
    from fanfuse.evaluation.result import Evaluation

__all__ = [
    "Dataset",
    "Evaluation",
    "Question",
    "Replay",
    "evaluate",
    "generate_questions",
    "presence",
    "read_beir",
    "read_questions",
    "read_rewrites",
]
