rule sc:
    """Every session's structural connectivity."""
    input:
        study.target("sc"),


rule topology:
    """Every session's binary graph."""
    input:
        study.target("topology"),


rule process_dwi:
    """Correct and register the DWI runs, track fibres, and count them between regions."""
    input:
        study.inputs("sc"),
    output:
        get_output_path("{directory}/dwi/{stem}_desc-sc_status.json"),
    log:
        get_output_path("logs/{directory}/{stem}_sc.log"),
    benchmark:
        get_output_path("logs/{directory}/{stem}_sc.benchmark.tsv")
    conda:
        ENVIRONMENT
    threads: study.threads("sc")
    resources:
        **study.resources("sc"),
    params:
        launcher=study.launcher,
        parameters=study.parameters("sc"),
    message:
        "SC of {wildcards.stem}"
    shell:
        RUN_JOB


rule binarise_sc:
    """Keep the connections that pass the count or density threshold."""
    input:
        study.inputs("topology"),
    output:
        get_output_path("{directory}/dwi/{stem}_desc-topology_status.json"),
    log:
        get_output_path("logs/{directory}/{stem}_topology.log"),
    benchmark:
        get_output_path("logs/{directory}/{stem}_topology.benchmark.tsv")
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        **study.resources("topology"),
    params:
        launcher=study.launcher,
        parameters=study.parameters("topology"),
    message:
        "Topology of {wildcards.stem}"
    shell:
        RUN_JOB
