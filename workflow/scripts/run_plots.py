from functools import partial

from ncl.runtime.runner import load, main

# Each process that draws imports this file again.
if __name__ == "__main__":
    stage = partial(load("plots"), processes=snakemake.threads)
    main(stage, snakemake.params.job, snakemake.log[0])
