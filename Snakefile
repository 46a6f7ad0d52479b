import sys
from pathlib import Path

from snakemake.utils import min_version

min_version("9.27")

# A checkout runs its own package, installed or not.
if Path(workflow.basedir, "ncl").is_dir():
    sys.path.insert(0, str(workflow.basedir))

from ncl.pipeline.rules import Pipeline, log_file, marker

pipeline = Pipeline(workflow, config)


wildcard_constraints:
    experiment="[^/]+",
    job="[^/]+",


rule all:
    input:
        pipeline.everything,


include: "workflow/rules/dns.smk"
include: "workflow/rules/filter.smk"
include: "workflow/rules/prior.smk"
include: "workflow/rules/posterior.smk"
include: "workflow/rules/evaluate.smk"
include: "workflow/rules/plots.smk"


onstart:
    pipeline.start()


onsuccess:
    pipeline.finish()
