from ncl.runtime.runner import load, main

main(load("posterior"), snakemake.params.job, snakemake.log[0])
