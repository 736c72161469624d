"""From what the user typed to overrides that Hydra's grammar takes as meant."""

import json
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import yaml
from hydra.core.override_parser.types import Quote, QuotedString

from moa_lightning.errors import UserError

OVERRIDE = re.compile(r"(\+{0,2}[\w./@]+)=(.*)", re.DOTALL)
FLAGS_WITH_VALUES = ("--cfg", "-c", "--info", "-p", "--config-dir", "-cd")
QUOTED = re.compile(r"""(['"])((?:(?!\1).)*)\1""", re.DOTALL)


def rewrite(arguments: list[str], text: Collection[str]) -> tuple[list[str], dict[str, list[str]]]:
    """Hydra's flags, and for each key its values in Hydra's grammar: several in a sweep.

    `text` lists the keys whose values are names or paths. Keys on the command line beat those of `job=`.
    """
    sweep = is_sweep(arguments)
    flags: list[str] = []
    typed: dict[str, str] = {}
    for argument in arguments:
        if match := OVERRIDE.fullmatch(argument):
            key, value = match.groups()
            if key in typed:
                raise UserError(
                    f"{key}= is given twice. If you typed braces, the shell has expanded them: "
                    f"quote the whole argument, as in '{key}={{...}}'."
                )
            typed[key] = value
        elif argument.startswith(("-", "~")) or (flags and flags[-1] in FLAGS_WITH_VALUES):
            flags.append(argument)
        else:
            raise UserError(f"{argument} is not of the form key=value. Quote a value that has spaces in it.")

    values: dict[str, list[str]] = {}
    if "job" in typed:
        for key, saved in _read_job(Path(typed.pop("job")).expanduser(), text).items():
            values[key] = [_render(saved) if key in text else _plain(saved)]
    for key, value in typed.items():
        choices = _split(value) if sweep and key not in ("pattern", "out") else [value]
        if key == "pattern":
            values[key] = [_render(_unquote(value))]
        elif key.lstrip("+") in text:
            values[key] = [_render(_parse(choice)) for choice in choices]
        else:
            values[key] = choices
    return flags, values


def is_sweep(arguments: list[str]) -> bool:
    return "-m" in arguments or "--multirun" in arguments


def mapping_or_text(value: str) -> Any:
    """Undoes `_render` for a mapping, which travels as JSON since Hydra cannot quote a key."""
    return json.loads(value) if value.startswith('{"') else value


def quoted(text: str) -> str:
    no_interpolation = re.sub(r"(\\*)\$\{", r"\1\1\\${", text)
    return QuotedString(no_interpolation, Quote.single).with_quotes()


def _parse(value: str) -> Any:
    """Text, or a list or mapping of it."""
    if value in ("null", ""):
        return None
    inner = [item.strip() for item in _split(value[1:-1]) if item.strip()]
    if value[0] + value[-1] == "[]":
        return [_parse(item) for item in inner]
    if value[0] + value[-1] == "{}" and all(":" in item for item in inner):
        pairs = (item.split(":", 1) for item in inner)
        return {_unquote(name.strip()): _unquote(source.strip()) for name, source in pairs}
    return _unquote(value)


def _unquote(value: str) -> str:
    match = QUOTED.fullmatch(value)
    return match[2] if match else value


def _split(value: str) -> list[str]:
    """At the commas outside brackets and quotes."""
    pieces, depth = [""], 0
    for token in re.findall(r"""(?<![^\s,:\[{])(?:'[^']*'|"[^"]*")|.""", value, re.DOTALL):
        depth += (token in ("[", "{", "(")) - (token in ("]", "}", ")"))
        if token == "," and depth == 0:
            pieces.append("")
        else:
            pieces[-1] += token
    return pieces


def _render(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_render, value))}]"
    if isinstance(value, dict):
        numbered = {name: int(item) if str(item).isdecimal() else item for name, item in value.items()}
        return quoted(json.dumps(numbered, ensure_ascii=False))
    return "null" if value in (None, "null", "~", "") else quoted(value)


def _plain(value: Any) -> str:
    return f"[{','.join(map(_plain, value))}]" if isinstance(value, list) else value or "null"


def _read_job(path: Path, text: Collection[str]) -> dict[str, Any]:
    """Dotted keys. Every scalar is read as text, so that plate 0012 keeps its zeros."""
    try:
        content = yaml.load(path.read_bytes(), yaml.BaseLoader)
    except (OSError, yaml.YAMLError) as error:
        raise UserError(f"job={path} cannot be read: {' '.join(str(error).split())}") from error
    if not isinstance(content, dict):
        raise UserError(f"job={path} should hold lines of the form `key: value`.")

    def flatten(section: dict[str, Any], prefix: str) -> dict[str, Any]:
        flat: dict[str, Any] = {}
        for name, value in section.items():
            nested = isinstance(value, dict) and prefix + name not in text
            flat |= flatten(value, f"{prefix}{name}.") if nested else {prefix + name: value}
        return flat

    return flatten(content, "")
