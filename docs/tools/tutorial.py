"""Follows a tutorial as a reader would, in a folder that looks like a fresh checkout."""

import argparse
import re
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
TUTORIALS = ROOT / "docs" / "tutorials"
_BLOCK = re.compile(r"(?:as\s+`([\w.]+)`:\n\n)?^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
_CHECKOUT = (
    *("Makefile", "Snakefile", "pyproject.toml", "constraints.txt", "README.md", ".venv"),
    *("config", "examples", "ncl", "profiles", "workflow"),
)


def script(page: str) -> str:
    """Turns a page into a shell script. A `text` block is a sample of output, and is left out."""
    steps = ["set -e"]
    for file, language, content in _BLOCK.findall(page):
        if file:
            steps.append(f"printf %s {shlex.quote(content)} > {file}")
        elif language == "python":
            steps.append(f"python -c {shlex.quote(content)}")
        elif language == "sh":
            steps.append(content)
        elif language != "text":
            raise ValueError(f"this block is neither run nor saved:\n{content}")
    return "\n".join(steps)


def follow(name: str, folder: Path) -> str:
    """Returns all that the tutorial's commands print."""
    for entry in _CHECKOUT:
        (folder / entry).symlink_to(ROOT / entry)
    command = ["bash", "-c", script((TUTORIALS / f"{name}.md").read_text())]
    done = subprocess.run(
        command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    if done.returncode:
        raise RuntimeError(f"the tutorial {name} failed:\n{done.stdout}")
    return done.stdout


def pictures(name: str, folder: Path) -> dict[Path, Path]:
    """Maps each picture of the page to the figure that it is a copy of."""
    page = (TUTORIALS / f"{name}.md").read_text()
    return {
        TUTORIALS / experiment / file: folder / "results" / experiment / "figures" / file
        for experiment, file in re.findall(r"\]\((\w+)/(\w+\.png)\)", page)
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=sorted(path.stem for path in TUTORIALS.glob("*.md")))
    parser.add_argument("--pictures", action="store_true", help="renew the page's figures")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        print(follow(arguments.name, Path(folder)))
        if arguments.pictures:
            for shown, figure in pictures(arguments.name, Path(folder)).items():
                shown.parent.mkdir(exist_ok=True)
                shutil.copy(figure, shown)


if __name__ == "__main__":
    main()
