# Fourteen 3D flows that no shipped closure is trained or tuned on, with local_3d and its rivals. It needs a GPU.
# Add your own weights to `models`, as docs/how-to/studies.md shows. Nothing is trained or fitted here.
name: blind
seed: 7

# The report calls this first flow `training`. It is isotropic turbulence under linear forcing.
flow:
  dimension: 3
  lengths: 2pi
  reynolds: 250
  forcing: {kind: linear, options: {rate: 0.1}}
  initial: {peak_wavenumber: 3, energy: 0.3}
dns:
  scheme: spectral
  resolution: 120
  store_resolution: 24
  burn_in: 10
  duration: 10
  save_interval: 0.125
  trajectories: {train: 0, valid: 0, test: 3}
les: {resolutions: [24], substeps: 4}

models:
  # The two textbook values of C_s: Lilly's 0.17, and Deardorff's 0.1 for flows with walls.
  - {name: lilly, closure: smagorinsky, options: {constant: 0.09815}}
  - {name: deardorff, closure: smagorinsky, options: {constant: 0.0577}}
  - {name: dynamic, closure: dynamic_smagorinsky}
  - {name: local_3d, closure: local, start_from: local_3d, prior: {iterations: 0}, posterior: {iterations: 0}}

evaluation:
  horizon: 2
  windows: 4
  worth: false
  test_flows:
    # Periodic boxes.
    - name: transition
      flow: {reynolds: 900, forcing: {kind: none}, initial: {kind: taylor_green}}
      dns: {resolution: 192, store_resolution: 48, burn_in: 0, duration: 15, trajectories: {test: 1}}
      resolutions: [48]
    - name: pencil_cells
      flow: {reynolds: 350, forcing: {kind: kolmogorov, amplitude: 0.2, wavenumber: 3}}
      dns: {resolution: 128, store_resolution: &pencils [16, 64, 64]}
      resolutions: [*pencils]
    - name: rotating
      flow: {reynolds: 500, forcing: &band {kind: band, options: {power: 0.05, lowest: 2, highest: 3}}, rotation: [0, 0, 1]}
      dns: {burn_in: 6}
    - name: stratified
      flow:
        reynolds: 500
        forcing: *band
        scalars: [{name: b, prandtl: 1, buoyancy: 1, mean_gradient: [0, 1, 0], noise: 0}]
      dns: {burn_in: 6}
    - name: laminar
      flow: {reynolds: 15, forcing: {kind: kolmogorov, amplitude: 0.1, wavenumber: 1}, initial: {peak_wavenumber: 1.5, energy: 0.05}}
      dns: {resolution: 48, burn_in: 0}

    # Channels, in units of h and u_tau. The first two resolve their walls.
    - name: channel_180
      flow:
        lengths: [4pi, 2, 4pi/3]
        reynolds: 180
        walls: {stretching: 1.6}
        forcing: {kind: constant_flux, options: {bulk_velocity: 15.7}}
        initial: {kind: channel}
      dns: {scheme: none, burn_in: 15, duration: 60, save_interval: 0.02, trajectories: &one {test: 1}}
      resolutions: [[48, 36, 36]]
    - name: rotating_channel
      flow:
        lengths: [2pi, 2, pi]
        reynolds: 200
        walls: {stretching: 1.6}
        forcing: {kind: constant_flux, options: {bulk_velocity: 15}}
        initial: {kind: channel}
        rotation: [0, 0, 1]
      dns: {scheme: staggered, resolution: [160, 128, 128], store_resolution: 32, burn_in: 15, duration: 40, save_interval: 0.016, trajectories: *one}
      resolutions: [32]
      horizon: 0.32
    - name: modelled_550
      flow: &modelled
        lengths: [2pi, 2, pi]
        reynolds: 543.5
        walls: {stretching: 0}
        forcing: {kind: constant_flux, options: {bulk_velocity: 18.399}}
        initial: {kind: channel}
      dns: &turnovers {scheme: none, burn_in: 15, duration: 40, save_interval: 0.008, trajectories: *one}
      resolutions: [[56, 18, 28]]
      wall_model: equilibrium
    - name: modelled_2000
      flow: {<<: *modelled, reynolds: 1994.8, forcing: {kind: constant_flux, options: {bulk_velocity: 21.796}}}
      dns: *turnovers
      resolutions: [[72, 28, 48]]
      wall_model: equilibrium

    # Rayleigh-Bénard convection, in free-fall units.
    - name: convection_in_water
      flow: &cell
        lengths: [3, 1, 3]
        rayleigh: 3.0e+6
        walls: {stretching: 1.2}
        forcing: {kind: none}
        initial: {kind: rest}
        scalars: [{name: T, prandtl: 4.3, walls: [0.5, -0.5], buoyancy: 1}]
      dns: &free_falls {scheme: staggered, resolution: [168, 80, 168], store_resolution: &coarse [28, 20, 28], burn_in: 80, duration: 250, save_interval: 0.2, trajectories: *one}
      resolutions: [*coarse]
      statistics: &filtered {reference: filtered_dns}
    - name: rotating_convection
      flow: {<<: *cell, rayleigh: 5.0e+6, rotation: [0, 0.5, 0], scalars: [{name: T, prandtl: 1, walls: [0.5, -0.5], buoyancy: 1}]}
      dns: *free_falls
      resolutions: [*coarse]
      statistics: *filtered

    # Periodic hills. The measurements at Re 37000 are uncertain by 0.025 of the bulk velocity.
    - name: hills_5600
      flow: &hills
        lengths: [9, 3.036, 4.5]
        reynolds: 5600
        walls: true
        solid: periodic_hill
        forcing: {kind: constant_flux, options: {bulk_velocity: 0.67062}}
        initial: {kind: channel}
      dns: &passes {scheme: none, burn_in: 100, duration: 1000, save_interval: 0.125, trajectories: *one}
      resolutions: [[80, 40, 28]]
      wall_model: equilibrium
    - name: hills_37000
      flow: {<<: *hills, reynolds: 37000}
      dns: *passes
      resolutions: [[96, 48, 32]]
      wall_model: equilibrium

  profiles:
    - &table
      name: vreman_kuerten
      flow: channel_180
      path: config/channels/vreman_kuerten_180.csv
      friction_reynolds: 180
      columns: {y: 1, U: 2, u_rms: 3, v_rms: 4, w_rms: 5, uv: 6}
    - {<<: *table, name: lee_moser, flow: modelled_550, path: config/channels/lee_moser_550.csv, friction_reynolds: 543.5}
    - {<<: *table, name: lee_moser, flow: modelled_2000, path: config/channels/lee_moser_2000.csv, friction_reynolds: 1994.8}
    - {name: breuer, flow: hills_5600, path: config/hills/stations_5600.csv, columns: &stations {x: 1, y: 2, U: 3, V: 4, uu: 5, vv: 6, uv: 7}}
    - {name: rapp, flow: hills_37000, path: config/hills/stations_37000.csv, columns: *stations}
