from ncl.stages.runner import load, main

main(load("prior"), snakemake.params.job, snakemake.log[0])
