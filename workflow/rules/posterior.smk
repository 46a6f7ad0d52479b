rule posterior:
    """Train through the solver, and fit the classical constants."""
    input:
        pipeline.up_to("posterior"),


rule run_posterior:
    input:
        pipeline.needs("posterior"),
    output:
        marker("posterior"),
    log:
        log_file("posterior"),
    threads: pipeline.threads("posterior")
    resources:
        **pipeline.resources("posterior"),
    script:
        "../scripts/run_job.py"
