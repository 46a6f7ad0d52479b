cores: all
# ncl tracks by itself what is finished and what is running, in a way that survives `kill -9`.
ignore-incomplete: true
nolock: true
rerun-triggers: [mtime]
# The exact scheduler starts a solver for every decision, which takes longer than a short job.
scheduler: greedy
