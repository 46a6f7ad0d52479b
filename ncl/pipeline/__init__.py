"""The adapter to Snakemake, the terminal, and the folders that people browse."""

from ncl.config.packaged import WORKFLOW

SNAKEFILE = str(WORKFLOW / "Snakefile")
