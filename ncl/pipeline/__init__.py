"""From a config to jobs, and from the store to what a person browses. No torch."""

from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
# The wheel's copy of the workflow, or the checkout's own.
WORKFLOW = _PACKAGE / "_workflow" if (_PACKAGE / "_workflow").is_dir() else _PACKAGE.parent
SNAKEFILE = str(WORKFLOW / "Snakefile")
