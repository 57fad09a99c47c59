"""Records the fixtures of the current format and version. Those of a release stay."""

import argparse
import logging
import sys
from pathlib import Path

from tests.compatibility.fixtures import CURRENT, SETS
from tests.compatibility.scenes import play_all


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m tests.compatibility", description=__doc__)
    parser.add_argument("--overwrite", action="store_true", help="record every file anew")
    parser.add_argument("--into", type=Path, default=CURRENT, metavar="FOLDER")
    options = parser.parse_args(arguments)
    if options.into.resolve() in (each.resolve() for each in SETS if each != CURRENT):
        print(f"{options.into} is a release's, so it stays as it is.", file=sys.stderr)
        return 1
    files = {options.into / name: content for name, content in play_all()}
    wanted = {path: data for path, data in files.items() if options.overwrite or not path.exists()}
    if not wanted:
        print(f"{options.into} is complete. Pass --overwrite to record it anew.", file=sys.stderr)
        return 1
    for path, content in wanted.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    print(f"Wrote {len(wanted)} of {len(files)} files in {options.into}.")
    return 0


if __name__ == "__main__":
    logging.disable()
    sys.exit(main())
