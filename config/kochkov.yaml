# The flow of Kochkov and others, PNAS 2021, with a spectral DNS in place of their 2048x2048 one.
# Their start has a top speed of 7; this one has about the same, and the burn-in forgets both.
name: kochkov
flow:
  lengths: 2pi
  reynolds: 1000
  forcing: {amplitude: 1, wavenumber: 4, drag: 0.1}
  initial: {peak_wavenumber: 4, energy: 5}
dns:
  scheme: spectral
  resolution: 342
  store_resolution: 64
  burn_in: 40
  duration: 20
  save_interval: 0.04
  trajectories: {train: 2, valid: 1, test: 2}
les: {resolutions: [64], substeps: 3}
models:
  - {name: smagorinsky, closure: smagorinsky}
  - {name: stress, closure: stress, options: {channels: 16}}
prior: {iterations: 3000, learning_rate: 5.0e-3, warmup: 50, clip: 1, projected: true, augment: true}
posterior: {iterations: 100, windows: 4, unroll: 8, learning_rate: 5.0e-4}
evaluation: {horizon: 2, windows: 8}
