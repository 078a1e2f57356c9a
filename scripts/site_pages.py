"""MkDocs' hooks. They bring the README, the changelog and the examples into the site, from outside docs/."""

import re
from pathlib import Path
from typing import Any

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[1]


def on_files(files: Files, config: MkDocsConfig) -> Files:
    pages = {"index.md": (ROOT / "README.md").read_text(), "CHANGELOG.md": (ROOT / "CHANGELOG.md").read_text()}
    for example in [*ROOT.glob("examples/*.py"), *ROOT.glob("examples/*.toml")]:
        code = f"```{example.suffix[1:]}\n{example.read_text()}```"
        pages[f"examples/{example.name}.md"] = f"# {example.name}\n\n{code}\n"
    for name, text in pages.items():
        files.append(File.generated(config, name, content=text))
    return files


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    """Links are written for the repository, where the README and the changelog lie above the other pages."""
    is_above = page.file.src_uri in ("index.md", "CHANGELOG.md")
    markdown = markdown.replace("](docs/" if is_above else "](../", "](")
    markdown = re.sub(r"\]\((examples/[\w.-]+)\)", r"](\1.md)", markdown)
    # In a table, GitHub needs a bar within code to be escaped, and MkDocs would show the backslash.
    return re.sub(r"`[^`\n]*`", lambda code: code[0].replace(r"\|", "|"), markdown)
