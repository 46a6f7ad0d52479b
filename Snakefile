import sys
from pathlib import Path

from snakemake.utils import min_version

min_version("9.27")

# A checkout runs its own package, installed or not.
if Path(str(workflow.current_basedir), "ncl").is_dir():
    sys.path.insert(0, str(workflow.current_basedir))

from ncl.pipeline.rules import Pipeline

pipeline = Pipeline(workflow, config)

if not pipeline.engine.has_rule("all"):

    rule all:
        """Run every stage."""
        input:
            pipeline.up_to("plots"),


# Each stage has a target, a rule that computes a result into the store, and a rule that shows
# it at a readable path. Snakemake deletes a rule's outputs before it runs, so the two are apart.
include: "workflow/rules/dns.smk"
include: "workflow/rules/filter.smk"
include: "workflow/rules/prior.smk"
include: "workflow/rules/posterior.smk"
include: "workflow/rules/evaluate.smk"
include: "workflow/rules/worth.smk"
include: "workflow/rules/plots.smk"
