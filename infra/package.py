"""Builds the deployment package as azd does, for the tests and the benchmarks."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from pathspec import GitIgnoreSpec

ROOT = Path(__file__).parent.parent
RULES = (ROOT / ".funcignore").read_text().splitlines()


def files(root: Path = ROOT) -> Iterator[Path]:
    """Yields the files that .funcignore lets into the package."""
    ignored = GitIgnoreSpec.from_lines(RULES)
    for folder, folders, names in root.walk():
        here = folder.relative_to(root)
        folders[:] = [name for name in folders if not ignored.match_file(f"{here / name}/")]
        yield from (here / name for name in names if not ignored.match_file(here / name))


def stage(site: Path) -> Path:
    """Copies the package into a folder, and returns that folder."""
    for path in files():
        (site / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / path, site / path)
    return site
