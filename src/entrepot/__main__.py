"""The `entrepot` process."""

import gc
import os


def main() -> None:
    # Starting up makes many objects and no garbage. Looking for some, then and at exit, is time lost.
    gc.set_threshold(200_000)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Arrow imports NumPy, whose idle threads spin
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")  # it would search every installed package
    from entrepot import cli

    try:
        cli.main()
    finally:
        gc.freeze()


if __name__ == "__main__":
    main()
