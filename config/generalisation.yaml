# The training of the shipped weights stress_2d, on seven flows. It needs a GPU and 19 GB of disk.
# It trains on three grids, and is tested on a Reynolds number, a forcing and a grid that it never
# saw, each beside a model that was trained there alone, for as many iterations.
name: generalisation
flow: {reynolds: 6000, initial: {peak_wavenumber: 20}}
dns:
  scheme: spectral
  resolution: 342
  store_resolution: 64
  burn_in: 0.5
  duration: 3
  save_interval: 0.0025
  trajectories: {train: 3, valid: 1, test: 2}
les: {resolutions: [64], substeps: 2}
prior: {iterations: 3000, batch_size: 16, optimizer: muon, learning_rate: 4.0e-3, warmup: 50, clip: 1, projected: true, augment: true, noise: 1}
posterior: {iterations: 400, windows: 4, unroll: 8, optimizer: muon, learning_rate: 7.0e-4, warmup: 10, clip: 1.0e-5, noise: 1}

evaluation:
  horizon: 0.27
  windows: 8
  worth: false
  test_flows:
    - {name: re2000, flow: {reynolds: 2000}, dns: {resolution: 256}, resolutions: [32]}
    - name: re15000
      flow: {reynolds: 15000}
      dns: {resolution: 512, store_resolution: 128, save_interval: 0.00125}
      resolutions: [64, 128]
    - {name: mid_forcing, flow: {forcing: {amplitude: 3, wavenumber: 6}}}
    - {name: fine_forcing, flow: {forcing: {amplitude: 8, wavenumber: 10}}}
    - {name: decaying, flow: {forcing: {kind: none}}}
    - name: kochkov
      flow:
        lengths: 2pi
        reynolds: 1000
        forcing: {amplitude: 1, drag: 0.1}
        initial: {peak_wavenumber: 4, energy: 5}
      dns: {burn_in: 20, duration: 24, save_interval: 0.02}
      horizon: 2
    # The general model learns from none of these.
    - {name: new_reynolds, flow: {reynolds: 10000}, dns: {resolution: 426}}
    - {name: new_forcing, flow: {forcing: {kind: band, options: {power: 0.5, lowest: 6, highest: 8}}}}
    - {name: new_grid, dns: {store_resolution: 96}, resolutions: [96]}

models:
  - {name: dynamic_smagorinsky, closure: dynamic_smagorinsky}
  # Their parent has seen the first flow alone, at 64x64.
  - &general
    name: stress_2d
    closure: stress
    start_from: stress_2d_64
    network_precision: bfloat16
    train_on: [training, re2000, re15000, mid_forcing, fine_forcing, decaying, kochkov]
  - {<<: *general, name: local_reynolds, train_on: [new_reynolds]}
  - {<<: *general, name: local_forcing, train_on: [new_forcing]}
  - {<<: *general, name: local_grid, train_on: [new_grid]}
