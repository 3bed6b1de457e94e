"""Logs: JSON lines on stderr, with no argument values, tokens or upstream text."""

import logging
import sys
import traceback
from pathlib import Path

import structlog


class _WithoutText(logging.Handler):
    """Libraries put addresses and exception texts in their messages, so only the place is kept."""

    def emit(self, record: logging.LogRecord) -> None:
        structlog.get_logger().error(
            "library error", logger=record.name, at=f"{record.module}:{record.lineno}"
        )


def configure_logging(level: int = logging.INFO) -> None:
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso", utc=True),
            structlog.processors.JSONRenderer(),
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )
    logging.basicConfig(level=logging.ERROR, handlers=[_WithoutText()], force=True)


def where_raised(error: BaseException) -> dict[str, object]:
    """An unexpected error for the log: its type and place, never its text, which may hold a secret."""
    frames = traceback.extract_tb(error.__traceback__)[-6:]
    return {"error": type(error).__name__, "at": [f"{Path(f.filename).name}:{f.lineno}" for f in frames]}
