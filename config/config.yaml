# The default experiment, a forced 2D flow with an LES at 32x32. It needs two cores for three minutes.
# Other config files hold only what differs from this one. docs/reference/config.md lists every key.

name: default                 # results go to results/<name>/
device: auto                  # auto, cpu, cuda or cuda:1
seed: 0                       # of the DNS; a new trajectory changes no other
training_seeds: [0]           # each learned model is trained once per seed

flow:
  dimension: 2
  lengths: 1                  # one number, or one per axis
  reynolds: 2000              # viscosity = 1 / reynolds
  forcing: {amplitude: 5, wavenumber: 4, drag: 0}     # amplitude 0 lets the flow decay
  initial: {peak_wavenumber: 10, energy: 1.6}

dns:
  resolution: 256             # one number, or one per axis
  store_resolution: 64        # face averages on any grid that divides this need no new DNS
  burn_in: 0.3                # time simulated before the first snapshot
  duration: 1.5
  save_interval: 0.005
  cfl: 0.9
  precision: float32
  trajectories: {train: 3, valid: 1, test: 1}

les:
  resolutions: [32]           # each a number or a list per axis: [32, [64, 32]]
  filters: [face]             # face, volume, gaussian, spectral
  formulations: [consistent]  # consistent, inconsistent
  substeps: 2                 # time steps per save_interval

models:                       # each may have its own options, prior and posterior
  - {name: smagorinsky, closure: smagorinsky}
  - {name: cnn, closure: cnn}
  - name: stress
    closure: stress
    options: {channels: 16}
    prior: {projected: true, augment: true, learning_rate: 5.0e-3, warmup: 50, clip: 1}
    posterior: {learning_rate: 5.0e-4}

# Training on the commutator, snapshot by snapshot.
prior: {iterations: 1500, batch_size: 16, learning_rate: 3.0e-3}

# Fine-tuning through the solver, on windows of `unroll` save intervals.
posterior: {iterations: 60, windows: 5, unroll: 5, learning_rate: 1.0e-4}

# Errors are averaged over this many windows per test trajectory, each `horizon` long.
evaluation: {horizon: 0.27, windows: 8}
