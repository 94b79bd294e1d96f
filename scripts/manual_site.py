"""MkDocs hooks for the pages that come from outside docs/: docstrings, vignettes, plugins and the changelog."""

import ast
import itertools
import re
import runpy
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[1]
MODULES = ("search", "testing", "rbridge")
# Users give these settings, and call none of their members.
SETTINGS = re.compile(r"(methods(?!\.study)|representations|estimators|anchor\.estimator)\.")
# Users meet these classes by a name in an option or as a call's result, and never import them.
NOT_IMPORTED = (
    "anchor.results.AnchorResults",
    "anchor.results.RegularizedAnchorResults",
    "diagnostics.overlap.OverlapReport",
    "methods.nearest.Nearest",
    "methods.nearest.Optimal",
    "reporting.seed_spread.SeedSpread",
    "reporting.sensitivity.OmittedVariableSensitivity",
    "reporting.sensitivity.RosenbaumSensitivity",
    "reporting.summary.Summary",
    "reporting.table_one.TableOne",
)


def on_config(config: MkDocsConfig) -> None:
    pages = [{name: f"reference/{name}.md"} for name in documented()]
    config.nav[-1]["Reference"].insert(1, {"Classes and functions": pages})


def on_files(files: Files, config: MkDocsConfig) -> None:
    pages = {
        "changelog.md": (ROOT / "CHANGELOG.md").read_text("utf-8").replace("](docs/", "]("),
        "references.md": bibliography(),
        **{f"reference/{name}.md": reference(path) for name, path in documented().items()},
        **{f"vignettes/{script.stem}.md": vignette(script) for script in ROOT.glob("vignettes/*.py")},
        **{f"plugins/{folder.name}.md": plugin(folder) for folder in ROOT.glob("plugins/causalmatch-*")},
    }
    for path, content in pages.items():
        files.append(File.generated(config, path, content=content))


def on_page_markdown(markdown: str, **_: object) -> str:
    """Turn links to files of the repository into links to their pages, and drop an escape that only GitHub needs."""
    markdown = markdown.replace(r"`\|`", "`|`")
    markdown = re.sub(r"\]\(\.\./((?:vignettes|plugins)/[\w-]+)(?:\.py)?\)", r"](\1.md)", markdown)
    return markdown.replace("](../CHANGELOG.md", "](changelog.md").replace(
        "](../../README.md", "](../index.md"
    )


def documented() -> dict[str, str]:
    """Each name that has a page, with its path within the package."""
    stub = ast.parse((ROOT / "causalmatch/__init__.pyi").read_text("utf-8"))
    public = [
        f"{line.module}.{alias.name}"
        for line in stub.body
        for alias in line.names
        if line.module and not alias.name.startswith("_")
    ]
    paths = [*public, *MODULES, *NOT_IMPORTED]
    return dict(sorted(((path.split(".")[-1], path) for path in paths), key=lambda pair: pair[0].lower()))


def reference(path: str) -> str:
    return f"::: causalmatch.{path}\n" + "    options: {members: false}\n" * bool(SETTINGS.match(path))


def bibliography() -> str:
    # Importing it would load the whole package.
    references = runpy.run_path(str(ROOT / "causalmatch/reporting/references.py"))
    works = references["references_in"](" ".join(references["WORKS"]))
    return "# Works cited\n\n" + "\n".join(f"- {work}" for work in works)


def vignette(script: Path) -> str:
    """A script as a page: its comments are the prose, and the figures that it saves follow their code."""
    source = script.read_text("utf-8")
    module = ast.parse(source)
    parts = [f"# {ast.get_docstring(module)}", f"This is `vignettes/{script.name}` in the repository."]
    lines = source.splitlines()[module.body[0].end_lineno :]
    for is_prose, group in itertools.groupby(lines, lambda line: line.startswith("#")):
        text = "\n".join(line[2:] if is_prose else line for line in group).strip()
        if text:
            parts.append(text if is_prose else f"```python\n{text}\n```")
        saved = re.findall(r'savefig\("(.+?)"', text)
        parts += [f"![{name}](../images/{name})" for name in saved if (ROOT / "docs/images" / name).exists()]
    return "\n\n".join(parts)


def plugin(folder: Path) -> str:
    sources = [f"## `{path.name}`\n\n```python\n{path.read_text('utf-8')}```" for path in folder.glob("*.py")]
    return "\n".join([(folder / "README.md").read_text("utf-8"), *sources])
