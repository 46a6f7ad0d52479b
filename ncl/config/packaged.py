"""Where the workflow, the configs and their tables lie, in a wheel or in a checkout."""

from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
WORKFLOW = _PACKAGE / "_workflow" if (_PACKAGE / "_workflow").is_dir() else _PACKAGE.parent


def own_or_packaged(path: str) -> str:
    """Lets `config/smoke.yaml` and `profiles/slurm` name the packaged ones from any folder."""
    shipped = WORKFLOW / path
    if path.startswith(("config/", "profiles/")) and not Path(path).exists() and shipped.exists():
        return str(shipped)
    return path
