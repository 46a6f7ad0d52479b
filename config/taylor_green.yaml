# The Taylor-Green vortex at Re 1600, which is a test flow and trains nothing. It needs a GPU.
name: taylor_green
flow:
  dimension: 3
  lengths: 2pi
  reynolds: 1600
  forcing: {kind: none}
  initial: {kind: taylor_green}
dns:
  scheme: spectral
  resolution: 256
  store_resolution: 64
  burn_in: 0
  duration: 20
  save_interval: 0.1
  trajectories: {train: 0, valid: 0, test: 1}
les: {resolutions: [32], substeps: 3}
models:
  # Lilly's C_s = 0.17. The constant goes with the cell's diagonal, so it is 0.17 / sqrt(3).
  - {name: smagorinsky, closure: smagorinsky, options: {constant: 0.09815}}
  - {name: dynamic_smagorinsky, closure: dynamic_smagorinsky}
evaluation: {horizon: 2, windows: 8}
