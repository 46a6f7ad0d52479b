rule evaluate:
    """Run every closure, and no closure, on the test trajectories."""
    input:
        pipeline.up_to("evaluate"),


rule run_evaluate:
    input:
        pipeline.needs("evaluate"),
    output:
        marker("evaluate"),
    log:
        log_file("evaluate"),
    threads: pipeline.threads("evaluate")
    resources:
        **pipeline.resources("evaluate"),
    script:
        "../scripts/run_job.py"
