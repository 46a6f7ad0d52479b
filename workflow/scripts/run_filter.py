from ncl.runtime.runner import load, main

main(load("filter"), snakemake.params.job, snakemake.log[0])
