from ncl.runtime.runner import load, main

main(load("worth"), snakemake.params.job, snakemake.log[0])
