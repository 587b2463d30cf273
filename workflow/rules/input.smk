rule check:
    """List the dataset's problems and stop. Every other target starts with the same check."""
    input:
        study.target("check"),


rule simulate_person:
    """One demo subject's raw scans."""
    input:
        study.inputs("simulate"),
    output:
        directory(get_output_path("sourcedata/demo/{subject}")),
    log:
        get_output_path("logs/{subject}/{subject}_simulate.log"),
    benchmark:
        get_output_path("logs/{subject}/{subject}_simulate.benchmark.tsv")
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        **study.resources("simulate"),
    params:
        launcher=study.launcher,
        parameters=study.parameters("simulate"),
    message:
        "Simulating {wildcards.subject}"
    shell:
        RUN_JOB


if study.config.matrices:

    rule import_matrices:
        """Everyone's matrices, in one region order and filed like those made from scans."""
        input:
            study.inputs("import"),
        output:
            get_output_path("regions.tsv"),
            get_output_path("regions.json"),
        log:
            get_output_path("logs/import.log"),
        benchmark:
            get_output_path("logs/import.benchmark.tsv")
        conda:
            ENVIRONMENT
        threads: 1
        resources:
            **study.resources("import"),
        params:
            launcher=study.launcher,
            parameters=study.parameters("import"),
        message:
            "Importing the matrices"
        shell:
            RUN_JOB

else:

    rule list_regions:
        """The atlas's regions, in matrix order."""
        input:
            study.inputs("regions"),
        output:
            get_output_path("regions.tsv"),
        log:
            get_output_path("logs/regions.log"),
        benchmark:
            get_output_path("logs/regions.benchmark.tsv")
        localrule: True
        conda:
            ENVIRONMENT
        threads: 1
        resources:
            **study.resources("regions"),
        params:
            launcher=study.launcher,
            parameters=study.parameters("regions"),
        message:
            "Listing the regions"
        shell:
            RUN_JOB
