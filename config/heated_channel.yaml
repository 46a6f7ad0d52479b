# A channel at Re_tau 149 that carries heat to its walls, as Flageul and others ran it. It needs a GPU.
# Time is in turnovers, h / u_tau, and the source puts T in wall units.
name: heated_channel
flow:
  dimension: 3
  lengths: [4pi, 2, 4pi/3]
  reynolds: 149
  walls: {stretching: 1.5}
  forcing: {kind: constant_flux, options: {bulk_velocity: 15.3}}
  initial: {kind: channel}
  scalars: [{name: T, prandtl: 0.71, walls: [0, 0], mean_gradient: [-0.06536, 0, 0], start: 13}]
dns:
  resolution: [256, 96, 160]
  store_resolution: [32, 32, 32]
  burn_in: 40
  duration: 30
  save_interval: 0.04
  trajectories: {train: 1, valid: 1, test: 1}
les: {resolutions: [[32, 32, 32]], substeps: 8}
models:
  - {name: smagorinsky, closure: smagorinsky, options: {constant: 0.0577}}
  - {name: dynamic_smagorinsky, closure: dynamic_smagorinsky}
  - {name: local, closure: local, network_precision: bfloat16}
prior: {iterations: 1000, batch_size: 2, optimizer: muon, learning_rate: 1.5e-2, warmup: 20, clip: 1, projected: true, augment: true}
posterior: {iterations: 400, windows: 1, unroll: 3, optimizer: muon, learning_rate: 6.0e-3, warmup: 20, clip: 1.0e-5, validation_windows: 4, validation_unroll: 8, validate_every: 100}
evaluation:
  horizon: 0.32
  windows: 4
  worth: false
  statistics: {burn_in: 40, duration: 40}
