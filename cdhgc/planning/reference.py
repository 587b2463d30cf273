"""Write the config's schema and its key reference from the settings themselves (`make docs`)."""

import dataclasses
import json
import re
import typing
from pathlib import Path

import yaml

from cdhgc import BUNDLE
from cdhgc.config import get_config_adapter, iterate_settings

MARKER = "<!-- `make docs` writes the rest of this page from the settings. -->\n"
_LIMITS = {"ge": "at least", "gt": "above", "le": "at most", "lt": "below"}


def generate_files() -> dict[Path, str]:
    readme = BUNDLE / "config" / "README.md"
    introduction = readme.read_text(encoding="utf-8").partition(MARKER)[0]
    return {
        BUNDLE / "workflow" / "schemas" / "config.schema.yaml": _format_schema(),
        readme: introduction + MARKER + _format_tables(),
    }


def _format_schema() -> str:
    def widen(node: typing.Any) -> typing.Any:
        """Accept what `load_config` does: one value for a list, and a number for a text."""
        if isinstance(node, list):
            return [widen(item) for item in node]
        if not isinstance(node, dict):
            return node
        node = {key: widen(value) for key, value in node.items() if key != "title"}
        if node.get("type") == "array":
            listed = {"type": node.pop("type"), "items": node.pop("items")}
            node["anyOf"] = [listed, dict(listed["items"])]
        elif node.get("type") == "string" and "enum" not in node:
            node["type"] = ["string", "number"]
        return node

    schema = {
        "$schema": "https://json-schema.org/draft/2020-12/schema"
    } | get_config_adapter().json_schema()
    plain = json.loads(json.dumps(widen(schema)))  # No object twice, so no YAML anchors.
    return "# Written by `make docs`.\n" + yaml.safe_dump(plain, sort_keys=False, width=100)


def _format_tables() -> str:
    lines, section = [], None
    for key, setting in iterate_settings():
        if (group := key.rpartition(".")[0]) != section:
            section = group
            title = f"`{group}`" if group else "Top level"
            lines += [
                "",
                f"### {title}",
                "",
                "| Key | Default | Allowed | Meaning |",
                "|---" * 4 + "|",
            ]
        default = {} if setting.default is dataclasses.MISSING else setting.default
        shown = re.sub('"', "", json.dumps(default))
        meaning = setting.metadata["description"]
        lines.append(
            f"| `{setting.name}` | `{shown}` | {_describe_allowed_values(setting)} | {meaning} |"
        )
    return "\n".join(lines) + "\n"


def _describe_allowed_values(setting: dataclasses.Field) -> str:
    if typing.get_origin(setting.type) is typing.Literal:
        return ", ".join(f"`{choice}`" for choice in typing.get_args(setting.type))
    limits = setting.metadata
    return ", ".join(
        f"{words} {limits[name]:g}" for name, words in _LIMITS.items() if name in limits
    )


if __name__ == "__main__":
    for path, text in generate_files().items():
        path.write_text(text, encoding="utf-8")
