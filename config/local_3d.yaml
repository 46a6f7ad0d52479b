# One local closure for boxes, resolved and modelled channels, convection and hills. It needs a GPU.
# Every flow here is trained on. config/blind.yaml holds the flows to test on.
name: local_3d
seed: 3
checkpoint_seconds: 60
flow:
  dimension: 3
  lengths: 2pi
  reynolds: 400
  forcing: {kind: band, options: {power: 0.1, lowest: 1, highest: 2}}
  initial: {peak_wavenumber: 4, energy: 0.5}
dns:
  scheme: spectral
  resolution: 128
  store_resolution: [64, 32, 32]
  burn_in: 5
  duration: 8
  save_interval: 0.1
  trajectories: {train: 2, valid: 1, test: 1}
les: {resolutions: [32], substeps: 4}

models:
  # The flows with a DNS teach it their commutators. Then the boxes teach it their windows, and the
  # flows with walls their profiles.
  - name: local_3d
    closure: local
    options: {wall_model: true, backscatter: modelled_walls}
    network_precision: bfloat16
    posterior:
      # Only the few thin rows at a resolved wall turn stiff, so the penalty needs a large weight.
      statistics: {burn_in: 4, duration: 8, skip: 6, friction_weight: 10, stiffness_weight: 100}
    train_on:
      - {resolutions: [32, 16, [8, 32, 32]]}
      # On flat cells a bias of the large scales builds up slowly, so their windows are long.
      - {resolutions: [[64, 32, 16]], posterior: {unroll: 16, spectrum_weight: 30}}
      - {flow: kolmogorov, posterior: {unroll: 6}}
      - drifting
      - gentle
      - mixing
      - channel_149
      - heated_channel
      - channel_300
      - modelled_1000
      - modelled_5200
      - {flow: ra1e6, posterior: &cell {statistics: {target: filtered_dns, burn_in: 20, duration: 60}}}
      - {flow: ra1e7, resolutions: [[32, 24, 32], [32, 12, 32]], posterior: *cell}
      - flow: hills_2800
        posterior: &passes {statistics: {burn_in: 40, duration: 150, friction_weight: 0.1, lookahead: 0.4}}
      - {flow: hills_10595, posterior: *passes}
prior: {iterations: 1000, batch_size: 1, optimizer: muon, learning_rate: 1.5e-2, warmup: 20, clip: 1, projected: true, augment: true}
posterior:
  iterations: 2000
  windows: 1
  unroll: 4
  spectrum_weight: 0.3
  optimizer: muon
  learning_rate: 4.0e-3
  warmup: 20
  clip: 1.0e-5
  # By their losses, the channels would pull about ten times as hard as the hills.
  balance: gradients
  # Turbulent boxes would tune the dispersion until it doubled the error in a mean flow.
  frozen: [dispersion, scalar_weights.dispersion]
  keep: average
  validation_windows: 1
  validation_unroll: 8
  validate_every: 2000

evaluation:
  horizon: 2
  windows: 4
  worth: false
  test_flows:
    - name: kolmogorov
      flow: {lengths: 1, reynolds: 2000, forcing: {kind: kolmogorov}, initial: {peak_wavenumber: 8}}
      dns: {scheme: staggered, resolution: 256, store_resolution: 32, burn_in: 0.5, duration: 1.6, save_interval: 0.04}
      horizon: 0.28
    - name: drifting
      flow: {forcing: {kind: none}, initial: {peak_wavenumber: 5, mean_velocity: [4, 2.4, 1.8]}}
      dns: {burn_in: 0, duration: 5, save_interval: 0.05, trajectories: &one {train: 1}}
    - name: gentle
      flow: {reynolds: 60, forcing: {kind: none}, initial: {peak_wavenumber: 2.5, energy: 0.15}}
      dns: {resolution: 64, burn_in: 0, duration: 10, save_interval: 0.2, trajectories: {train: 3}}
    - name: mixing
      flow: {scalars: [{name: c, prandtl: 0.7, mean_gradient: [1, 0, 0], noise: 0}]}
      dns: {trajectories: *one}

    # Channels, in units of h and u_tau. The first three resolve their walls.
    - name: channel_149
      flow: &slow
        lengths: [2pi, 2, pi]
        reynolds: 149
        walls: {stretching: 1.5}
        forcing: {kind: constant_flux, options: {bulk_velocity: 15.3}}
        initial: {kind: channel}
      dns: {scheme: none, burn_in: 15, duration: 40, save_interval: 0.02}
      resolutions: [[20, 32, 28], [32, 40, 20]]
    - name: heated_channel
      flow:
        <<: *slow
        scalars: [{name: T, prandtl: 0.71, walls: [0, 0], mean_gradient: [-0.06536, 0, 0], start: 13}]
      dns: {scheme: staggered, resolution: [120, 96, 120], store_resolution: 24, burn_in: 40, duration: 20, save_interval: 0.02, trajectories: *one}
      resolutions: [24]
      horizon: 0.32
    - name: channel_300
      flow:
        lengths: [2pi, 2, pi]
        reynolds: 300
        walls: {stretching: 1.8}
        forcing: {kind: constant_flux, options: {bulk_velocity: 16.9}}
        initial: {kind: channel}
      dns: {scheme: staggered, resolution: [192, 160, 160], store_resolution: [48, 32, 40], burn_in: 12, duration: 12, save_interval: 0.012, trajectories: *one}
      resolutions: [[48, 32, 40], [24, 32, 40], [48, 32, 20], [24, 16, 20]]
      horizon: 0.24
    - name: modelled_1000
      flow: &modelled
        lengths: [2pi, 2, pi]
        reynolds: 1000.5
        walls: {stretching: 0}
        forcing: {kind: constant_flux, options: {bulk_velocity: 19.99}}
        initial: {kind: channel}
      dns: &turnovers {scheme: none, burn_in: 15, duration: 20, save_interval: 0.006}
      resolutions: &grids [[48, 16, 24], [64, 20, 32], [96, 32, 48]]
      wall_model: equilibrium
    - name: modelled_5200
      flow: {<<: *modelled, reynolds: 5185.9, forcing: {kind: constant_flux, options: {bulk_velocity: 24.104}}}
      dns: *turnovers
      resolutions: *grids
      wall_model: equilibrium

    # Rayleigh-Bénard convection, in free-fall units.
    - name: ra1e6
      flow: &convection
        lengths: [4, 1, 4]
        rayleigh: 1.0e+6
        walls: {stretching: 1.2}
        forcing: {kind: none}
        initial: {kind: rest}
        scalars: [{name: T, prandtl: 0.7, walls: [0.5, -0.5], buoyancy: 1}]
      dns: &free_falls {scheme: staggered, resolution: [128, 72, 128], store_resolution: &coarse [32, 24, 32], burn_in: 60, duration: 100, save_interval: 0.2, trajectories: *one}
      resolutions: [*coarse]
      statistics: &filtered {reference: filtered_dns}
    - name: ra1e7
      flow: {<<: *convection, rayleigh: 1.0e+7}
      dns: {<<: *free_falls, resolution: [256, 96, 256]}
      resolutions: [*coarse]
      statistics: *filtered

    # Periodic hills.
    - name: hills_2800
      flow: &hills
        lengths: [9, 3.036, 4.5]
        reynolds: 2800
        walls: true
        solid: periodic_hill
        forcing: {kind: constant_flux, options: {bulk_velocity: 0.67062}}
        initial: {kind: channel}
      dns: &through {scheme: none, burn_in: 60, duration: 500, save_interval: 0.125}
      resolutions: [[64, 32, 16]]
      wall_model: equilibrium
    - name: hills_10595
      flow: {<<: *hills, reynolds: 10595}
      dns: *through
      resolutions: [[64, 32, 16], [96, 48, 32]]
      wall_model: equilibrium

  profiles:
    - &table
      name: lee_moser
      flow: modelled_1000
      path: config/channels/lee_moser_1000.csv
      friction_reynolds: 1000.5
      columns: {y: 1, U: 2, u_rms: 3, v_rms: 4, w_rms: 5, uv: 6}
    - {<<: *table, flow: modelled_5200, path: config/channels/lee_moser_5200.csv, friction_reynolds: 5185.9}
    - {<<: *table, name: flageul, flow: channel_149, path: config/channels/flageul_149.csv, friction_reynolds: 149}
    # On the hills' coarse grids, the gaps of the fluctuations would outweigh the mean flow's.
    - {name: breuer, flow: hills_2800, path: config/hills/stations_2800.csv, columns: &stations {x: 1, y: 2, U: 3}}
    - {name: breuer, flow: hills_2800, path: config/hills/wall_2800.csv, columns: &wall {x: 1, wall_stress: 2}}
    - {name: breuer, flow: hills_10595, path: config/hills/stations_10595.csv, columns: *stations}
    - {name: breuer, flow: hills_10595, path: config/hills/wall_10595.csv, columns: *wall}
