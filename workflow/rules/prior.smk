rule prior:
    """Train each learned closure on the commutator."""
    input:
        pipeline.up_to("prior"),


rule run_prior:
    input:
        pipeline.needs("prior"),
    output:
        marker("prior"),
    log:
        log_file("prior"),
    threads: pipeline.threads("prior")
    resources:
        **pipeline.resources("prior"),
    script:
        "../scripts/run_job.py"
