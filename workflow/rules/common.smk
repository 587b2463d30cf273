import sys

# In a clone, the library beside the workflow outranks any installed one.
CLONE = Path(workflow.basedir).parent
if (CLONE / "cdhgc").is_dir():
    sys.path.insert(0, str(CLONE))

from cdhgc import faults, startup
from cdhgc.planning.bridge import Bridge
from cdhgc.planning.rules import NodeRules

startup.configure_gc()
startup.enable_huge_pages()
with faults.report_errors():
    study = (NodeRules if workflow.remote_exec else Bridge)(workflow, config)
get_output_path = study.path

# Each rule runs one module of cdhgc/jobs/, on parameters that hold all that its result depends on.
ENVIRONMENT = "../envs/cdhgc.yaml"
RUN_JOB = (
    "CUDA_VISIBLE_DEVICES= {params.launcher} {threads} <<< {params.parameters:q} > {log:q} 2>&1"
)
# Training alone sees the GPU, and shows its progress (stderr) in the terminal too.
RUN_TRAINING = (
    "{params.launcher} {threads} <<< {params.parameters:q} 2>&1 >> {log:q} | tee -a {log:q} >&2"
)


wildcard_constraints:
    directory=r"sub-[^/]+(/ses-[^/]+)?",
    stem=r"sub-[^/]+",
    subject=r"sub-[^/]+",
    task=r"[^/]+",
    model=r"[^/]+",
    repeat=r"\d+",
