from .formatting import format_file

__all__ = ["format_file"]
