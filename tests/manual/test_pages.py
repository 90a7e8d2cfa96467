"""The manual's links lead somewhere, and its commands have the options that it gives them."""

import re
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import typer
from markdown_it import MarkdownIt

from bitfleet.cli import app

ROOT = Path(__file__).parents[2]
DOCS = sorted((ROOT / "docs").glob("*.md"))
COMMANDS = typer.main.get_command(app).commands
each_page = pytest.mark.parametrize("page", [*sorted(ROOT.glob("*.md")), *DOCS], ids=lambda page: page.name)


@cache
def tokens(page):
    blocks = MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))
    return [token for block in blocks for token in (block, *(block.children or []))]


def anchors(page):
    """The anchors that GitHub gives a page's headings."""
    headings = (tokens(page)[i + 1].content for i, token in enumerate(tokens(page)) if token.type == "heading_open")
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """The file and the anchor of each link or image within the repository."""
    urls = (urlsplit(url) for token in tokens(page) if (url := token.attrGet("href") or token.attrGet("src")))
    return [((page.parent / url.path).resolve() if url.path else page, url.fragment) for url in urls if not url.scheme]


@each_page
def test_every_link_and_anchor_resolves(page):
    assert not [(path, name) for path, name in links(page) if not path.exists() or (name and name not in anchors(path))]


@each_page
def test_every_command_has_the_options_that_it_is_given(page):
    code = "\n".join(token.content for token in tokens(page) if token.type == "code_inline" or token.info == "sh")
    for name, arguments in re.findall(
        r"(?:^|as_console )bitfleet (\w[\w-]*)([^#|\n]*)", code.replace("\\\n", ""), re.M
    ):
        known = {option for parameter in COMMANDS[name].params for option in parameter.opts}
        assert set(re.findall(r" (--[a-z-]+)", arguments)) <= known, name


def test_the_readme_links_to_every_page():
    assert set(DOCS) <= {path for path, _ in links(ROOT / "README.md")}
