from ncl.runtime.runner import load, main

main(load("dns"), snakemake.params.job, snakemake.log[0])
