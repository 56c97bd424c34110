from . import pipelines, stages, tables
from .advice import OPERATIONS, explain
from .finishes import ROLES, Finish, computes_on_results, list_finishes
from .match import Binding, Dimension, Match, Split
from .padding import adds_nothing, neutral_fills
from .splitting import can_split
from .verdicts import Verdict, as_workload, detect, judge

__all__ = [
    "OPERATIONS",
    "ROLES",
    "Binding",
    "Dimension",
    "Finish",
    "Match",
    "Split",
    "Verdict",
    "adds_nothing",
    "as_workload",
    "can_split",
    "computes_on_results",
    "detect",
    "explain",
    "judge",
    "list_finishes",
    "neutral_fills",
    "pipelines",
    "stages",
    "tables",
]
