from ncl.stages.runner import load, main

main(load("filter"), snakemake.params.job, snakemake.log[0])
