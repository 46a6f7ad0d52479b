executor: slurm
jobs: 50
# A job that meets its time limit saves a checkpoint, and its retry goes on from there.
retries: 3
keep-going: true
latency-wait: 60
# Each rule estimates its own GPUs, memory and time. Add what your cluster needs:
# default-resources:
#   slurm_account: my_project
#   slurm_partition: gpu
