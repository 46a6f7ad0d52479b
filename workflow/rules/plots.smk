rule plots:
    """Write the summary, the figures and the report."""
    input:
        pipeline.up_to("plots"),


rule run_plots:
    input:
        pipeline.needs("plots"),
    output:
        marker("plots"),
    log:
        log_file("plots"),
    threads: pipeline.threads("plots")
    resources:
        **pipeline.resources("plots"),
    script:
        "../scripts/run_job.py"
