"""The adapter to Snakemake, the terminal, and the folders that people browse."""

from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
# The wheel's copy of the workflow, or the checkout's own.
WORKFLOW = _PACKAGE / "_workflow" if (_PACKAGE / "_workflow").is_dir() else _PACKAGE.parent
SNAKEFILE = str(WORKFLOW / "Snakefile")
