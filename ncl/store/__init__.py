"""What ncl keeps on disk. Nothing here imports torch."""

from pathlib import Path

RESULTS = Path("results")
