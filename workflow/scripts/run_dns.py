from ncl.stages.dns import run
from ncl.stages.runner import main

main(run, snakemake.params.job, snakemake.log[0])
