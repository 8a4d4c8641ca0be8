"""Expansion of `${NAME}` environment variables inside nested settings."""

from typing import Any

from entrepot.secrets import expand_variables


def expand_nested(setting: Any) -> Any:
    """Return the setting with its variables expanded, and TOML dates and times as ISO text for JSON."""
    if isinstance(setting, dict):
        return {name: expand_nested(inner) for name, inner in setting.items()}
    if isinstance(setting, list | tuple):
        return [expand_nested(inner) for inner in setting]
    if isinstance(setting, str):
        return expand_variables(setting)
    return setting.isoformat() if hasattr(setting, "isoformat") else setting
