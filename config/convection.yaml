# Rayleigh-Bénard convection in 3D, learned at two Rayleigh numbers and tested at a third. It needs a GPU.
# Time is in free-fall times.
name: convection
flow:
  dimension: 3
  lengths: [4, 1, 4]
  rayleigh: 1.0e+7
  walls: {stretching: 1.2}
  forcing: {kind: none}
  initial: {kind: rest}
  scalars: [{name: T, prandtl: 0.7, walls: [0.5, -0.5], buoyancy: 1}]
dns:
  resolution: [256, 96, 256]
  store_resolution: [32, 24, 32]
  burn_in: 60
  duration: 150
  save_interval: 0.25
  trajectories: {train: 1, valid: 1, test: 1}
les: {resolutions: [[32, 24, 32]], substeps: 5}

models:
  - {name: smagorinsky, closure: smagorinsky}
  - {name: windows, closure: local, network_precision: bfloat16, train_on: [training, ra1e6]}
  # Short windows alone do not fix the heat flux of a long run, so this one goes on to learn the profiles.
  - name: local
    closure: local
    network_precision: bfloat16
    start_from: windows
    # The second grid shows it thermal layers that are thinner beside a cell, as at a higher Rayleigh number.
    train_on: [{resolutions: [[32, 24, 32], [32, 12, 32]]}, ra1e6]
    prior: {iterations: 0}
    posterior:
      iterations: 700
      learning_rate: 2.0e-3
      keep: average
      unroll: 2
      windows: 2
      validation_windows: 1
      validate_every: 700
      statistics: {target: filtered_dns, burn_in: 20, duration: 60, skip: 4, friction_weight: 10}
prior: {iterations: 1000, batch_size: 2, optimizer: muon, learning_rate: 1.5e-2, warmup: 20, clip: 1, projected: true, augment: true}
posterior: {iterations: 400, windows: 1, unroll: 4, optimizer: muon, learning_rate: 6.0e-3, warmup: 20, clip: 1.0e-5, validation_windows: 4, validation_unroll: 8, validate_every: 100}

evaluation:
  horizon: 2
  windows: 4
  statistics: {burn_in: 50, duration: 500, reference: filtered_dns}
  test_flows:
    - name: ra1e6
      flow: {rayleigh: 1.0e+6}
      dns: {resolution: [128, 72, 128]}
      worth: false
    # Nothing is trained or tuned on this one.
    - name: ra1e8
      flow: {rayleigh: 1.0e+8}
      dns: {resolution: [384, 160, 384], store_resolution: [64, 32, 64], duration: 60, save_interval: 0.125}
      resolutions: [[64, 32, 64]]
      horizon: 1
      worth: false
