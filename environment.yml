# From the checkout: conda env create -f environment.yml
name: ncl
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.11
  - pip
  - pip:
      # conda-forge has neither Snakemake nor torchdiffeq, and pip's torch brings its own CUDA.
      - --constraint constraints.txt
      - snakemake
      - torch
      - torchdiffeq
      - numpy
      - zarr
      - xarray
      - matplotlib
      - pytest
      - --editable .[slurm]
