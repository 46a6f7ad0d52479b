# A 2D flow past a row of cylinders in a channel, from the DNS to the report. It needs two cores for a few minutes.
name: cylinders_small
flow:
  lengths: [6, 2]
  reynolds: 400
  walls: true
  solid: {kind: cylinder, options: {radius: 0.25, centres: [[1.5, 1]]}}
  forcing: {kind: constant_flux, options: {bulk_velocity: 1}}
  initial: {kind: channel}
dns:
  resolution: [288, 96]
  store_resolution: [72, 24]
  burn_in: 40
  duration: 40
  save_interval: 0.1
  trajectories: {train: 1, valid: 1, test: 1}
les: {resolutions: [[72, 24]], substeps: 3}
models:
  - {name: smagorinsky, closure: smagorinsky}
  - {name: local, closure: local}
prior: {iterations: 500, batch_size: 8, optimizer: muon, learning_rate: 1.5e-2, warmup: 20, clip: 1, projected: true}
posterior: {iterations: 150, windows: 2, unroll: 4, optimizer: muon, learning_rate: 6.0e-3, warmup: 10, clip: 1.0e-5, validation_windows: 4, validation_unroll: 10, validate_every: 50}
evaluation:
  horizon: 1
  windows: 8
  worth: false
  statistics: {burn_in: 30, duration: 60}
