# The forced 2D flow of Kochkov and others, with their measure of a closure. It needs a GPU.
# The flow is from PNAS 2021, with a spectral DNS in place of their 2048x2048 one. Their start has a
# top speed of 7; this one has about the same, and the burn-in forgets both.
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
  duration: 24
  save_interval: 0.04
  trajectories: {train: 12, valid: 1, test: 16}
les: {resolutions: [64], substeps: 3}
models:
  - {name: smagorinsky, closure: smagorinsky}
  - {name: stress, closure: stress, start_from: stress_2d_64, network_precision: bfloat16}
  - name: stress_wide
    closure: stress
    options: {channels: 64, blocks: 12}
    network_precision: bfloat16
    prior: {iterations: 14000, learning_rate: 6.0e-3}
    posterior: {iterations: 600, learning_rate: 1.0e-3}
prior: {iterations: 4000, optimizer: muon, learning_rate: 4.0e-3, warmup: 50, clip: 1, projected: true, augment: true, noise: 1}
posterior: {iterations: 500, windows: 4, unroll: 8, optimizer: muon, learning_rate: 7.0e-4, warmup: 10, clip: 1.0e-5, noise: 1}
# Their measure: the mean over 16 trajectories, taken at 32x32.
evaluation: {horizon: 12, windows: 1, correlation_resolution: 32}
