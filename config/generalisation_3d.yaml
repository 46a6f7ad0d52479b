# The training of the shipped weights stress_3d, on three flows. It needs a GPU and 29 GB of disk.
# It is tested on the Taylor-Green vortex and on grid turbulence, which it never saw; their own
# configs say more of them.
name: generalisation_3d
flow:
  dimension: 3
  lengths: 2pi
  reynolds: 600
  forcing: {kind: band, options: {power: 0.1, lowest: 1, highest: 2}}
  initial: {peak_wavenumber: 4, energy: 0.5}
dns:
  scheme: spectral
  resolution: 160
  store_resolution: 64
  burn_in: 6
  duration: 8
  save_interval: 0.05
  trajectories: {train: 2, valid: 1, test: 1}
les: {resolutions: [16, 32, 64], substeps: 2}
prior: {iterations: 3000, batch_size: 1, optimizer: muon, learning_rate: 8.0e-3, warmup: 50, clip: 1, projected: true, augment: true}
posterior: {iterations: 400, windows: 1, unroll: 8, optimizer: muon, learning_rate: 2.0e-3, warmup: 10, clip: 1.0e-5, validation_windows: 4, validate_every: 100}

evaluation:
  horizon: 2
  windows: 4
  worth: false
  test_flows:
    - name: kolmogorov
      flow: {reynolds: 400, forcing: {kind: kolmogorov, amplitude: 0.3, wavenumber: 2}}
      dns: {resolution: 128}
      resolutions: [32]
    # Smooth at first, so that the closure also learns when to do nothing.
    - name: transition
      flow: {reynolds: 1000, forcing: {kind: none}, initial: {peak_wavenumber: 3, energy: 0.3}}
      dns: {burn_in: 0, duration: 12, save_interval: 0.075}
    - name: taylor_green
      flow: {reynolds: 1600, forcing: {kind: none}, initial: {kind: taylor_green}}
      dns: {resolution: 256, burn_in: 0, duration: 20, save_interval: 0.1}
      resolutions: [32, 64]
    - name: decaying_isotropic
      flow:
        lengths: 45.72
        reynolds: 6.6667
        forcing: {kind: none}
        initial:
          kind: spectrum
          options:
            wavenumbers: &waves [0.2, 0.25, 0.3, 0.4, 0.5, 0.7, 1, 1.5, 2, 2.5, 3, 4, 6, 8, 10, 12.5, 15, 17.5, 20]
            energies: [129, 230, 322, 435, 457, 380, 270, 168, 120, 89, 70.3, 47, 24.7, 12.6, 7.42, 3.96, 2.33, 1.34, 0.8]
      dns: {resolution: 256, burn_in: 0, duration: 0.65532, save_interval: 0.00508, trajectories: {test: 2}}
      resolutions: [32, 64]
      horizon: 0.1016
  # Measured by Comte-Bellot and Corrsin, J. Fluid Mech. 48, 273 (1971), as is the start above.
  spectra:
    - flow: decaying_isotropic
      time: 0.28448
      wavenumbers: *waves
      energies: [106, 196, 195, 202, 168, 127, 79.2, 47.8, 34.6, 28.6, 23.1, 14.3, 5.95, 2.23, 0.9, 0.363, 0.162, 0.066, 0.033]
    - flow: decaying_isotropic
      time: 0.65532
      wavenumbers: [0.15, 0.2, 0.25, 0.3, 0.4, 0.5, 0.7, 1, 1.5, 2, 2.5, 3, 4, 6, 8, 10, 12.5, 15]
      energies: [49.7, 92, 120, 125, 98, 81.5, 60.2, 39.4, 24.1, 16.5, 12.5, 9.12, 5.62, 1.69, 0.52, 0.161, 0.052, 0.0141]

models:
  # Lilly's C_s = 0.17. The constant goes with the cell's diagonal, so it is 0.17 / sqrt(3).
  - {name: smagorinsky, closure: smagorinsky, options: {constant: 0.09815}}
  - {name: dynamic_smagorinsky, closure: dynamic_smagorinsky}
  - name: short_windows
    closure: stress
    options: {channels: 16, blocks: 3}
    network_precision: bfloat16
    train_on: [{resolutions: [32, 64]}, kolmogorov, {flow: transition, resolutions: [32, 64]}]
  # Long windows teach it the spectrum, and only a coarse grid makes them cheap. Short ones keep
  # it from forgetting the fine grids.
  - name: stress_3d
    closure: stress
    start_from: short_windows
    network_precision: bfloat16
    train_on:
      - {resolutions: [16], posterior: &long {windows: 4, unroll: 64, spectrum_weight: 0.6}}
      - {flow: transition, resolutions: [16], posterior: *long}
      - {flow: transition, resolutions: [64]}
    prior: {iterations: 0}
    posterior: {iterations: 150, learning_rate: 1.2e-3, keep: last}
