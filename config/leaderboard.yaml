# Every closure on the published flow at 64x64, on the same data and with the same time step.
name: leaderboard
flow: {reynolds: 6000, initial: {peak_wavenumber: 20}}
dns:
  resolution: 1024
  store_resolution: 128
  burn_in: 0.5
  duration: 5
  save_interval: 0.0025
  trajectories: {train: 6, valid: 1, test: 4}
les: {resolutions: [64], substeps: 2}
evaluation: {horizon: 0.27, windows: 16, finer_resolutions: [128]}

# The recipe, and the smaller, equal budget, of the learned closures that state none of their own.
prior: {iterations: 2000, batch_size: 16, optimizer: muon, learning_rate: 8.0e-3, warmup: 50, clip: 1, projected: true, augment: true}
posterior: {iterations: 100, windows: 4, unroll: 8, optimizer: muon, learning_rate: 1.0e-3, warmup: 10, clip: 1.0e-5}

models:
  - {name: smagorinsky, closure: smagorinsky}
  - {name: dynamic_smagorinsky, closure: dynamic_smagorinsky}
  - {name: leith, closure: leith}
  - {name: clark, closure: clark}
  - {name: vreman, closure: vreman}
  - name: fno                 # it needs the high waves, and learns faster with Adam
    closure: fno
    options: {modes: 32}
    prior: {optimizer: adam, learning_rate: 3.0e-3}
    posterior: {optimizer: adam, learning_rate: 3.0e-4, clip: null}
  - {name: cno, closure: cno}
  - {name: attention, closure: attention}
  - {name: equivariant, closure: equivariant}
  - {name: tensor_basis, closure: tensor_basis}
  - {name: skew_symmetric, closure: skew_symmetric}
  - name: cnn                 # as published
    closure: cnn
    training_seeds: [0, 1, 2]
    prior: {iterations: 10000, batch_size: 64, optimizer: adam, learning_rate: 1.0e-3, final_learning_rate: 1.0e-6, weight_decay: 5.0e-5, warmup: 0, clip: null, projected: false, augment: false}
    posterior: {iterations: 1000, windows: 5, unroll: 10, substeps: 5, optimizer: adam, learning_rate: 1.0e-4, final_learning_rate: 1.0e-6, weight_decay: 5.0e-8, warmup: 0, clip: null}
  - &ours
    name: stress
    closure: stress
    options: {channels: 32, blocks: 8}
    training_seeds: [0, 1, 2]
    prior: {iterations: 8000, noise: 1}
    posterior: {iterations: 600, unroll: 16, noise: 1}
  - {<<: *ours, name: cnn_tuned, closure: cnn, options: {}}
  - name: cnn_tuned_no_noise
    closure: cnn
    training_seeds: [0, 1, 2]
    prior: {iterations: 8000}
    posterior: {iterations: 600, unroll: 16}
