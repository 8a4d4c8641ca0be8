"""Sources that are a Python function of the user's, which yields records."""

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
from entrepot.extract.remote.reads import short_digest
from entrepot.extract.remote.variables import expand_nested

_CODE_ERRORS = (ImportError, SyntaxError, NameError, AttributeError)  # their messages quote code, not data


def read_records(request: Request, state: str | None) -> Generator[Any, None, str | None]:
    """Call the user's function and yield its records. Return its new state as JSON, if it keeps any."""
    name, folder = request.source.python or "", request.workspace.folder.resolve()
    available = {"state": json.loads(state or "{}"), "config": expand_nested(request.source.config)}
    available["dry_run"] = request.dry_run
    try:
        function = _load_function(name, folder)
        parameters = signature(function).parameters
        if unknown := [n for n, p in parameters.items() if n not in available and p.default is p.empty]:
            raise SourceError(f"{name} wants {unknown[0]}. It can take only: {', '.join(available)}.")
        for yielded in function(**{n: value for n, value in available.items() if n in parameters}):
            for record in yielded if isinstance(yielded, list) else [yielded]:
                if not isinstance(record, Mapping):
                    raise SourceError(
                        f"{name} gave a {type(record).__name__}. Yield dicts, or lists of them."
                    )
                yield _deep_copy(record)
    except EntrepotError:
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        frame = next((f for f in reversed(frames) if Path(f.filename).parent == folder), frames[-1])
        location = (
            "" if frame.filename == __file__ else f" at {Path(frame.filename).name}, line {frame.lineno}"
        )
        why = f": {error}" if isinstance(error, _CODE_ERRORS) else ". Call it by hand to see more"
        raise SourceError(f"{name} raised {type(error).__name__}{location}{why}.") from None
    try:
        return json.dumps(available["state"], ensure_ascii=False) if available["state"] or state else None
    except (TypeError, ValueError):
        raise SourceError(
            f"The state of {name} is not JSON. Keep only texts, numbers, lists and dicts in it."
        ) from None


def _deep_copy(value: Any) -> Any:
    """Copy a record, because the function may reuse the same dict before the record is flattened."""
    if isinstance(value, Mapping):
        return {key: _deep_copy(inner) for key, inner in value.items()}
    return list(map(_deep_copy, value)) if isinstance(value, list) else value


def _load_function(name: str, folder: Path) -> Callable[..., Any]:
    """Import the function that `file.py:function` or `package.module:function` names."""
    module_name, _, function_name = name.rpartition(":")
    if str(folder) not in sys.path:
        sys.path.append(str(folder))  # last, so that no file of the project shadows a library
    if module_name.endswith(".py"):
        file = folder / module_name
        if not file.is_file():
            raise SourceError(f"There is no file {module_name} in the project's folder. Check python.")
        module = ModuleType(f"entrepot_source_{short_digest(file, function_name)}")
        module.__file__, sys.modules[module.__name__] = str(file), module
        exec(compile(file.read_bytes(), file, "exec", dont_inherit=True), vars(module))
    else:
        module = import_module(module_name)
    function: Callable[..., Any] | None = getattr(module, function_name, None)
    if not callable(function):
        raise SourceError(f"{module_name} has no function {function_name}. Check python.")
    return function
