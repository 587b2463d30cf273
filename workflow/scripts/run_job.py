"""Usage: python -P run_job.py PACKAGE OUTPUT THREADS < parameters.json

Loads the cdhgc package alone from where the workflow found it. Putting its parent on the path
would let the rest of that site-packages leak into a conda environment.
"""

import os
import runpy
import sys
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

package, output, threads = sys.argv[1:]
# Snakemake sets the OpenMP and BLAS variables, which torch follows too, but not ITK's.
os.environ["ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS"] = threads
os.chdir(output)

spec = spec_from_file_location("cdhgc", Path(package, "__init__.py"))
sys.modules["cdhgc"] = module_from_spec(spec)
spec.loader.exec_module(sys.modules["cdhgc"])
runpy.run_module("cdhgc.jobs", run_name="__main__")
