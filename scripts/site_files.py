"""A MkDocs hook that lays the site out as the repository is, so that one link works in both."""

from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[1]
PUBLISHED = (
    *("README*.md", "CONTRIBUTING.md", "SECURITY.md", "policy.schema.json"),
    *("docs/*.md", "docs/*.png", "docs/*.svg", "docs/*.css", "examples/*/README.md"),
    *("examples/*/*.py", "examples/*/*.yaml"),
)


def on_files(files: Files, config: MkDocsConfig) -> Files:
    theme = [file for file in files if file.src_dir != config.docs_dir]
    paths = sorted(path for pattern in PUBLISHED for path in ROOT.glob(pattern))
    names = [path.relative_to(ROOT).as_posix() for path in paths]
    manual = [File(name, str(ROOT), config.site_dir, config.use_directory_urls) for name in names]
    return Files([*manual, *theme])
