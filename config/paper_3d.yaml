# Agdestein and Sanderse's 3D study. It needs an 80 GB GPU for days, and has never been run.
# It has their DNS, grids and filter. The burn-in, the split, the save interval and the training
# budgets are ncl's own.
name: paper_3d
flow: {dimension: 3, reynolds: 2000, initial: {peak_wavenumber: 20, energy: 48}}
dns:
  resolution: 1024
  store_resolution: 64
  burn_in: 0.5
  duration: 3
  save_interval: 0.005
  trajectories: {train: 6, valid: 1, test: 1}
les: {resolutions: [32, 64], substeps: 5}
models: [{name: smagorinsky, closure: smagorinsky}, {name: cnn, closure: cnn}]
prior: {iterations: 10000, batch_size: 8, learning_rate: 1.0e-3, final_learning_rate: 1.0e-6, weight_decay: 5.0e-5}
posterior: {iterations: 500, windows: 2, unroll: 5, gradient: checkpointed, learning_rate: 1.0e-4, final_learning_rate: 1.0e-6, weight_decay: 5.0e-8}
evaluation: {horizon: 0.27, windows: 8}
