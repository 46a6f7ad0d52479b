from ncl.runtime.runner import load, main

main(load("evaluate"), snakemake.params.job, snakemake.log[0])
