"""The command line. It shows, and calls the Python API; it holds no logic."""

import io
import os
import sys
from importlib import import_module

from entrepot.cli.app import app, fail
from entrepot.errors import EntrepotError

__all__ = ["app", "main"]

# Each module registers its commands, and the help lists them in this order.
for _topic in (
    "proposal",
    "loading",
    "inspection",
    "marts",
    "documents",
    "capture",
    "quality",
    "privacy",
    "anonymity",
    "console",
):
    import_module(f"entrepot.cli.{_topic}")


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(
            encoding="utf-8", errors="backslashreplace"
        )  # whatever the locale of a cron job
    try:
        app(prog_name="entrepot")
    except EntrepotError as error:
        fail(str(error), error.exit_code)
    except BrokenPipeError:  # `| head` has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        fail(
            f"{error.filename or 'The system says'}: {error.strerror or error}. Mend that, and try again.", 1
        )
    except Exception as error:
        if error.args == ("Query interrupted",):  # DuckDB's word for Ctrl-C
            sys.exit(130)
        if os.environ.get("ENTREPOT_DEBUG"):
            raise
        # Its text may quote a delivered value, so only its kind is shown.
        fail(
            f"Entrepot met a fault of its own ({type(error).__name__}). Nothing is half loaded. "
            "Set ENTREPOT_DEBUG=1 to see the details, which may hold data, and report it.",
            1,
        )
