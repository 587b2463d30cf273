rule fc:
    """Every session's functional connectivity."""
    input:
        study.target("fc"),


rule process_bold:
    """Correct, register and clean the BOLD runs, and correlate their region means."""
    input:
        study.inputs("fc"),
    output:
        get_output_path("{directory}/func/{stem}_desc-fc_status.json"),
    log:
        get_output_path("logs/{directory}/{stem}_fc.log"),
    benchmark:
        get_output_path("logs/{directory}/{stem}_fc.benchmark.tsv")
    conda:
        ENVIRONMENT
    threads: study.threads("fc")
    resources:
        **study.resources("fc"),
    params:
        launcher=study.launcher,
        parameters=study.parameters("fc"),
    message:
        "FC of {wildcards.stem}"
    shell:
        RUN_JOB
