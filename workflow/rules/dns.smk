rule dns:
    """Simulate every trajectory."""
    input:
        pipeline.up_to("dns"),


rule run_dns:
    input:
        pipeline.needs("dns"),
    output:
        marker("dns"),
    log:
        log_file("dns"),
    threads: pipeline.threads("dns")
    resources:
        **pipeline.resources("dns"),
    script:
        "../scripts/run_job.py"
