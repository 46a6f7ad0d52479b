# Isotropic turbulence, kept going by a constant power into the two lowest shells. It needs a GPU.
# For linear forcing, use forcing: {kind: linear, options: {rate: 0.1}}.
name: forced_isotropic
flow:
  dimension: 3
  lengths: 2pi
  reynolds: 360
  forcing: {kind: band, options: {power: 0.1, lowest: 1, highest: 2}}
  initial: {peak_wavenumber: 4, energy: 0.5}
dns:
  scheme: spectral
  resolution: 128
  store_resolution: 32
  burn_in: 12
  duration: 25
  save_interval: 0.1
  trajectories: {train: 1, valid: 1, test: 1}
les: {resolutions: [32], substeps: 3}
models:
  - {name: smagorinsky, closure: smagorinsky}
  - {name: stress, closure: stress, options: {channels: 16, blocks: 2}}
prior: {iterations: 800, batch_size: 2, learning_rate: 5.0e-3, warmup: 50, projected: true, augment: true}
posterior: {iterations: 50, windows: 2, unroll: 3, learning_rate: 5.0e-4, validation_windows: 2}
evaluation: {horizon: 2, windows: 4}
