rule anat:
    """Every session's anatomy."""
    input:
        study.target("anat"),


rule process_t1w:
    """Bias correction, brain mask, tissue classes, and the atlas warped to the subject."""
    input:
        study.inputs("anat"),
    output:
        get_output_path("{directory}/anat/{stem}_desc-anat_status.json"),
    log:
        get_output_path("logs/{directory}/{stem}_anat.log"),
    benchmark:
        get_output_path("logs/{directory}/{stem}_anat.benchmark.tsv")
    conda:
        ENVIRONMENT
    threads: study.threads("anat")
    resources:
        **study.resources("anat"),
    params:
        launcher=study.launcher,
        parameters=study.parameters("anat"),
    message:
        "Anatomy of {wildcards.stem}"
    shell:
        RUN_JOB
