"""MkDocs hooks: add the generated pages to the manual, and adapt links that leave docs/."""

import os
import re
from pathlib import Path

import api_reference
from mkdocs.plugins import event_priority, get_plugin_logger
from mkdocs.structure.files import File

ROOT = Path(__file__).resolve().parents[1]
DOCS = ROOT / "docs"
# Pages of the manual that live at the top of the repository.
INCLUDED = {"changelog.md": ROOT / "CHANGELOG.md", "contributing.md": ROOT / "CONTRIBUTING.md"}

log = get_plugin_logger(__name__)


@event_priority(100)  # The stubs must exist before mkdocstrings looks for them.
def on_config(config):
    api_reference.write_stubs(ROOT / "build" / "api")
    reference = next(section["Reference"] for section in config.nav if "Reference" in section)
    entry = next(entry for entry in reference if "Python API" in entry)
    generated = [{title: name} for name, (title, _) in api_reference.pages().items()]
    entry["Python API"] = [{"Overview": "api.md"}, *generated]


def on_files(files, config):
    pages = {name: text for name, (_, text) in api_reference.pages().items()}
    pages["commands.md"] = api_reference.commands_page()
    pages |= {name: path.read_text(encoding="utf-8") for name, path in INCLUDED.items()}
    for name, text in pages.items():
        files.append(File.generated(config, name, content=text))


def on_page_markdown(markdown, page, config, files):
    """Links are written for a checkout. One to a file that the site lacks becomes plain text."""
    name = page.file.src_uri
    source = INCLUDED.get(name, DOCS / name)
    site_pages = {path: DOCS / page_name for page_name, path in INCLUDED.items()}

    def adapt(link):
        if link["code"]:
            return link[0]
        target = (source.parent / link["path"]).resolve()
        target = site_pages.get(target, target)
        if target.is_relative_to(DOCS):
            relative = Path(os.path.relpath(target, (DOCS / name).parent)).as_posix()
            return f"[{link['text']}]({relative}{link['anchor']})"
        if not target.exists():
            log.warning(f"{name} links to {link['path']}, which does not exist")
        return link["text"]

    code = r"(?P<code>(?s:```.*?```)|`[^`\n]*`)"
    link = r"\[(?P<text>[^\[\]]+)\]\((?P<path>[^\s:#)]+)(?P<anchor>(?:#[^\s)]*)?)\)"
    markdown = re.sub(f"{code}|{link}", adapt, markdown)
    if name == "ops.md":  # Its text comes from docstrings.
        markdown = api_reference.escape_brackets(markdown)
        markdown = f'<div class="op-catalogue" markdown>\n\n{markdown}\n</div>\n'
    if name == "api.md":
        links = (f"- [{title}]({path})" for path, (title, _) in api_reference.pages().items())
        markdown += "\n## Pages\n\n" + "\n".join(links) + "\n"
    return markdown


def on_post_page(output, page, config):
    """The manual loads nothing from other hosts. The theme would fetch Mermaid from one."""
    outside = r'<(?:script|link|img)\b[^>]*\b(?:src|href)="(?:https?:)?//[^"]*|class="mermaid"'
    for found in re.findall(outside, output):
        log.warning(f"{page.file.src_uri} needs another host: {found}")
