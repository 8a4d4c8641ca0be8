"""A Python function of the user's that yields records."""

import json
import sys
import traceback
from collections.abc import Callable, Generator, Mapping
from importlib import import_module
from inspect import signature
from pathlib import Path
from types import ModuleType
from typing import Any

from entrepot.errors import EntrepotError, SourceError
from entrepot.extract.delivery import Request
from entrepot.extract.remote.reads import digest
from entrepot.extract.remote.variables import filled

_FAULTS_OF_CODE = (ImportError, SyntaxError, NameError, AttributeError)  # these name code, and no value


def records(request: Request, state: str | None) -> Generator[Any, None, str | None]:
    name, folder = request.source.python or "", request.workspace.folder.resolve()
    offered = {"state": json.loads(state or "{}"), "config": filled(request.source.config)}
    offered["dry_run"] = request.dry_run
    try:
        function = _function(name, folder)
        wanted = signature(function).parameters
        if unknown := [n for n, p in wanted.items() if n not in offered and p.default is p.empty]:
            raise SourceError(f"{name} wants {unknown[0]}. It can take only: {', '.join(offered)}.")
        for given in function(**{n: value for n, value in offered.items() if n in wanted}):
            for record in given if isinstance(given, list) else [given]:
                if not isinstance(record, Mapping):
                    raise SourceError(
                        f"{name} gave a {type(record).__name__}. Yield dicts, or lists of them."
                    )
                yield _copy(record)
    except EntrepotError:
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        frame = next((f for f in reversed(frames) if Path(f.filename).parent == folder), frames[-1])
        place = "" if frame.filename == __file__ else f" at {Path(frame.filename).name}, line {frame.lineno}"
        why = f": {error}" if isinstance(error, _FAULTS_OF_CODE) else ". Call it by hand to see more"
        raise SourceError(f"{name} raised {type(error).__name__}{place}{why}.") from None
    try:
        return json.dumps(offered["state"], ensure_ascii=False) if offered["state"] or state else None
    except (TypeError, ValueError):
        raise SourceError(
            f"The state of {name} is not JSON. Keep only texts, numbers, lists and dicts in it."
        ) from None


def _copy(value: Any) -> Any:
    """Records wait to be flattened, and meanwhile the function may fill the same dict anew."""
    if isinstance(value, Mapping):
        return {key: _copy(inner) for key, inner in value.items()}
    return list(map(_copy, value)) if isinstance(value, list) else value


def _function(name: str, folder: Path) -> Callable[..., Any]:
    place, _, wanted = name.rpartition(":")
    if str(folder) not in sys.path:
        sys.path.append(str(folder))  # last, so that no file of the project can stand in for a library
    if place.endswith(".py"):
        file = folder / place
        if not file.is_file():
            raise SourceError(f"There is no file {place} in the project's folder. Check python.")
        module = ModuleType(f"entrepot_source_{digest(file, wanted)}")
        module.__file__, sys.modules[module.__name__] = str(file), module
        exec(compile(file.read_bytes(), file, "exec", dont_inherit=True), vars(module))
    else:
        module = import_module(place)
    function: Callable[..., Any] | None = getattr(module, wanted, None)
    if not callable(function):
        raise SourceError(f"{place} has no function {wanted}. Check python.")
    return function
