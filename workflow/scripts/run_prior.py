from ncl.runtime.runner import load, main

main(load("prior"), snakemake.params.job, snakemake.log[0])
