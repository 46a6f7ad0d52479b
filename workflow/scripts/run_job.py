from ncl.stages.runner import main

main(snakemake.output[0], snakemake.log[0])
