# A minimal channel at Re_tau 180, from the DNS to the report. It needs two cores for a few minutes.
# Time is in turnovers, h / u_tau. So small a box makes the outer flow too fast.
name: channel_small
flow:
  dimension: 3
  lengths: [pi, 2, 1.2]
  reynolds: 180
  walls: {stretching: 1.7}
  forcing: {kind: constant_flux, options: {bulk_velocity: 15.7}}
  initial: {kind: channel}
dns:
  resolution: [36, 48, 32]
  store_resolution: [12, 12, 8]
  burn_in: 4
  duration: 4.5
  save_interval: 0.03
  trajectories: {train: 1, valid: 1, test: 1}
les: {resolutions: [[12, 12, 8]], substeps: 3}
models:
  - {name: smagorinsky, closure: smagorinsky}
  - {name: wale, closure: wale, options: {constant: 0.3}}
  - {name: stress, closure: stress, options: {channels: 8, blocks: 1, bound: 3}}
prior: {iterations: 300, batch_size: 4, learning_rate: 1.0e-2, warmup: 20, projected: true, augment: true}
posterior: {iterations: 20, windows: 2, unroll: 2, learning_rate: 1.0e-3, validation_windows: 2, validation_unroll: 5}
evaluation:
  horizon: 0.3
  windows: 4
  statistics: {burn_in: 2, duration: 4.5}
