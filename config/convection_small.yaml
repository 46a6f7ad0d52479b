# Rayleigh-Bénard convection in 2D, from the DNS to the report. It needs two cores for a minute or two.
# Time is in free-fall times.
name: convection_small
flow:
  lengths: [4, 1]
  rayleigh: 1.0e+7
  walls: {stretching: 1.2}
  forcing: {kind: none}
  initial: {kind: rest}
  scalars: [{name: T, prandtl: 0.7, walls: [0.5, -0.5], buoyancy: 1}]
dns:
  resolution: [256, 80]
  store_resolution: [32, 16]
  burn_in: 150
  duration: 100
  save_interval: 0.2
  trajectories: {train: 1, valid: 1, test: 1}
les: {resolutions: [[32, 16]], substeps: 6}
models:
  - {name: smagorinsky, closure: smagorinsky}
  - {name: local, closure: local}
prior: {iterations: 500, batch_size: 8, optimizer: muon, learning_rate: 1.5e-2, warmup: 20, clip: 1, projected: true, augment: true}
posterior: {iterations: 150, windows: 2, unroll: 5, optimizer: muon, learning_rate: 6.0e-3, warmup: 10, clip: 1.0e-5, validation_windows: 4, validation_unroll: 10, validate_every: 50}
evaluation:
  horizon: 2
  windows: 8
  worth: false
  statistics: {burn_in: 30, duration: 100, reference: filtered_dns}
