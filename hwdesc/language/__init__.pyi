from .files import LIBRARY
from .quoting import quote
from .reading import check, read, read_all, survey
from .text import Text
from .workload_file import parse_workloads

__all__ = ["LIBRARY", "Text", "check", "parse_workloads", "quote", "read", "read_all", "survey"]
