"""The entry point of the `entrepot` command."""

import gc
import os

from entrepot.garbage import collect_seldom


@collect_seldom()
def main() -> None:
    """Tune the process for a fast start, then run the command line."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Arrow imports NumPy, whose idle threads use CPU
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # its own has the kernel clear more pages
    # Otherwise pydantic searches every installed package for plugins.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    from entrepot import cli

    try:
        cli.main()
    finally:
        gc.freeze()  # skip the garbage collection at exit too


if __name__ == "__main__":
    main()
