"""Flags and YAML keys, made from the classes of `options`."""

import argparse
from dataclasses import fields
from pathlib import Path
from typing import Any, Literal, get_args, get_origin, get_type_hints

import docstring_parser
from jsonargparse import ArgumentParser

from hermes_pl.system.bundled import get_bundled_path


class Parser:
    """Flags take dashes or underscores, and win over the keys of `--config` files wherever they stand."""

    def __init__(self, name: str, description: str) -> None:
        self.inner = ArgumentParser(prog=name, description=description, usage="%(prog)s [options]", allow_abbrev=False)
        self.inner.add_argument(
            "--config", action="config", help="A YAML file with any of these keys, or a bundled one."
        )

    def add(self, name: str, kind: Any, text: str, default: Any = None, **settings: Any) -> None:
        kinds = [kind, *get_args(kind)]
        if bool in kinds:
            settings |= {"nargs": "?", "const": True}
        elif (get_origin(kind) is list or str not in kinds) and (
            lists := [option for option in kinds if get_origin(option) is list]
        ):
            kind, settings = get_args(lists[0])[0], settings | {"nargs": "+"}
        elif choices := [word for option in kinds if get_origin(option) is Literal for word in get_args(option)]:
            kind, settings = str | None, settings | {"metavar": "|".join(choices)}  # the library checks them
        flags = dict.fromkeys([f"--{name}", f"--{name.replace('_', '-')}"])
        self.inner.add_argument(*flags, type=kind, default=default, help=text.replace("%", "%%"), **settings)

    def add_fields(self, options: Any, only: tuple[str, ...] | None = None, without: tuple[str, ...] = ()) -> None:
        texts = {entry.arg_name: entry.description or "" for entry in docstring_parser.parse(options.__doc__).params}
        kinds = get_type_hints(options)
        for field in fields(options):
            if (only is None or field.name in only) and field.name not in without:
                self.add(field.name, kinds[field.name], texts[field.name], field.default)

    def add_input(self) -> None:
        self.add("graph", str | None, "The contacts: an edge table or a graph file.")
        self.add("observations", str | None, "Snapshots, a line list or tests. With no input, a built-in outbreak.")
        self.add("dataset", str | None, "A benchmark set, such as ba-sir, in place of those two.")

    def keywords(self, arguments: list[str]) -> dict[str, Any]:
        """Only what has a value, so that the library's defaults apply."""
        finder = argparse.ArgumentParser(self.inner.prog, add_help=False, allow_abbrev=False)
        finder.add_argument("--config", action="append", default=[])
        found, flags = finder.parse_known_args(arguments)
        values = self.inner.parse_args([f"--config={_config_path(name)}" for name in found.config] + flags).as_dict()
        for name in ("columns", "groups"):
            if len(values.get(name) or []) == 1:
                values[name] = values[name][0].split(",")
        return {name: value for name, value in values.items() if value is not None and name != "config"}


def _config_path(name: str) -> Path:
    path = Path(name)
    ours = get_bundled_path("configs") / path.with_suffix(".yaml").name if path.name else path
    return ours if not path.is_file() and path.parent in (Path(), Path("configs")) and ours.is_file() else path
