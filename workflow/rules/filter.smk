rule filter:
    """Derive the coarse data and its commutator target."""
    input:
        pipeline.up_to("filter"),


rule run_filter:
    input:
        pipeline.needs("filter"),
    output:
        marker("filter"),
    log:
        log_file("filter"),
    threads: pipeline.threads("filter")
    resources:
        **pipeline.resources("filter"),
    script:
        "../scripts/run_job.py"
