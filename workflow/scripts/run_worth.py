from ncl.stages.runner import main
from ncl.stages.worth import run

main(run, snakemake.params.job, snakemake.log[0])
