"""Fill the templates. Every value is escaped, so a user's text stays text."""

import base64
import math
import shutil
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape

from cdhgc import __version__
from cdhgc.dataset.files import write_text
from cdhgc.report import text
from cdhgc.report.images import palette


def render_template(template: str, **context: Any) -> str:
    return _build_environment().get_template(template).render(context)


def write_page(path: Path, template: str, *, simulated: bool, **context: Any) -> None:
    write_text(path, render_template(template, simulated=simulated, **context))


def make_data_uri(content: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def remove_others(directory: Path, kept: set[str]) -> None:
    """Clear what an earlier report wrote in `directory` for subjects or tasks that are gone."""
    directory.mkdir(parents=True, exist_ok=True)
    for path in directory.iterdir():
        if path.name not in kept:
            shutil.rmtree(path) if path.is_dir() else path.unlink()


@cache
def _build_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("cdhgc.report"),
        autoescape=select_autoescape(["html"]),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    formats = (
        text.format_number,
        text.format_interval,
        text.format_probability,
        text.format_value,
        text.format_count,
        text.format_list,
    )
    environment.filters |= {function.__name__: function for function in formats}
    environment.tests["finite"] = math.isfinite
    environment.globals |= {"version": __version__, "palette": palette}
    return environment
