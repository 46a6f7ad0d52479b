# Vreman and Kuerten's channel at Re_tau 180: a DNS, and closures. It needs a GPU and 10 GB of disk.
# The closures run on 64 x 32 x 32 cells. Time is in turnovers, h / u_tau. docs/how-to/channels.md
# shows how to add their published profiles.
name: channel_180
checkpoint_seconds: 60
flow:
  dimension: 3
  lengths: [4pi, 2, 4pi/3]
  reynolds: 180
  walls: {stretching: 1.4}
  forcing: {kind: constant_flux, options: {bulk_velocity: 15.7}}
  initial: {kind: channel}
dns:
  resolution: [320, 192, 160]
  store_resolution: [64, 32, 32]
  burn_in: 10
  duration: 21
  save_interval: 0.03
  trajectories: {train: 1, valid: 1, test: 1}
les: {resolutions: [[64, 32, 32]], substeps: 5}

# Constants are fitted to the profiles of the training DNS, by the error that scores them.
posterior:
  validation_windows: 1
  statistics: {burn_in: 3, duration: 6, friction_weight: 0}
prior: {iterations: 3000, batch_size: 4, learning_rate: 5.0e-3, warmup: 50, clip: 1, projected: true, augment: true}

models:
  - {name: smagorinsky, closure: smagorinsky}
  - {name: dynamic_smagorinsky, closure: dynamic_smagorinsky}
  - {name: vreman, closure: vreman}
  - {name: wale, closure: wale}
  - {name: amd, closure: amd}
  - name: stress              # on the commutator, and then on the profiles
    closure: stress
    options: {channels: 16, blocks: 2, bound: 10}
    network_precision: bfloat16
    posterior:
      iterations: 900
      learning_rate: 1.0e-3
      warmup: 20
      windows: 2
      unroll: 2
      validate_every: 100
      statistics: {burn_in: 5, duration: 10, friction_weight: 1}

evaluation:
  horizon: 0.3
  windows: 8
  worth: false                # it would take longer than all the rest
  statistics: {burn_in: 5, duration: 51}
  test_flows:                 # the flow of channel_550, with no retraining
    - name: re550
      dns: {scheme: none, burn_in: 8, save_interval: 0.0125}
      flow:
        lengths: [2pi, 2, pi]
        reynolds: 546.74
        forcing: {options: {bulk_velocity: 18.4}}
        walls:
          stretching: null
          faces: [0, 0.004007, 0.009274, 0.016198, 0.0253, 0.037265, 0.052993, 0.073668, 0.100846,
            0.136573, 0.183536, 0.245272, 0.326425, 0.433104, 0.573337, 0.757678, 1, 1.242322,
            1.426663, 1.566896, 1.673575, 1.754728, 1.816464, 1.863427, 1.899154, 1.926332,
            1.947007, 1.962735, 1.9747, 1.983802, 1.990726, 1.995993, 2]
  profiles:
    - flow: re550
      name: jimenez
      # del Alamo and Jimenez, Phys. Fluids 15, L41 (2003); Hoyas and Jimenez, Phys. Fluids 20,
      # 101511 (2008). Their Re550.prof, at this grid's centres and at each profile's peak.
      friction_reynolds: 546.74
      columns:
        y: [0.0020035, 0.0066406, 0.012736, 0.020749, 0.02706, 0.031283, 0.045129, 0.06333,
          0.071494, 0.080886, 0.087257, 0.11871, 0.14227, 0.16005, 0.2144, 0.28585, 0.37976,
          0.50322, 0.66551, 0.87884, 1]
        U: [1.0938, 3.5704, 6.4384, 9.1431, 10.578, 11.28, 12.811, 13.908, 14.244, 14.564, 14.751,
          15.48, 15.904, 16.184, 16.904, 17.661, 18.463, 19.309, 20.168, 20.871, 20.99]
        u_rms: [0.4381, 1.3866, 2.2541, 2.6958, 2.7602, 2.7373, 2.5574, 2.3096, 2.2197, 2.1334,
          2.0842, 1.9152, 1.8384, 1.7952, 1.6983, 1.5977, 1.4782, 1.3289, 1.1202, 0.85678, 0.79183]
        v_rms: [0.012349, 0.094749, 0.23579, 0.41262, 0.53259, 0.60125, 0.77324, 0.90593, 0.94298,
          0.97383, 0.98919, 1.0271, 1.032, 1.0295, 1.0083, 0.97104, 0.91652, 0.84012, 0.73919,
          0.64269, 0.62483]
        w_rms: [0.25052, 0.63242, 0.90687, 1.1036, 1.1999, 1.2443, 1.3273, 1.3615, 1.364, 1.3616,
          1.3578, 1.3264, 1.2983, 1.2773, 1.2185, 1.1497, 1.0676, 0.95748, 0.81081, 0.65163,
          0.62105]
        uv: [-0.0014882, -0.049295, -0.22796, -0.48693, -0.62945, -0.69333, -0.80771, -0.85512,
          -0.86157, -0.86348, -0.86254, -0.84576, -0.8272, -0.81177, -0.76277, -0.69429, -0.60492,
          -0.48547, -0.32523, -0.11785, 0]
