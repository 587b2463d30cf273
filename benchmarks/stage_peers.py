"""The peers' commands. As a script, in the peers' environment: DIPY's and nilearn's stages."""

import sys
import time

SYN_QUICK = "antsRegistrationSyNQuick.sh -d 3 -n $OMP_NUM_THREADS -p f -e 1"
N4 = "N4BiasFieldCorrection -d 3 -s 4 -b [200] -c [50x50x30,1e-6]"
TENSOR = "dwi2tensor -iter 0 -fslgrad bvec bval -mask mask.nii"
TRACK = (
    "tckgen -algorithm Tensor_Det -fslgrad bvec bval -mask mask.nii -seed_image seeds.nii "
    "-select 0 -cutoff 0.2 -angle 45 -step 1 -minlength 10 -maxlength 250"
)
COUNT = "tck2connectome -symmetric -zero_diagonal tracts.tck labels.nii"
THREE_MATRICES = (
    f"{COUNT} result.csv && {COUNT} length.csv -stat_edge mean -scale_length && "
    "tcksample -nointerp -stat_tck mean tracts.tck fa.nii fa.txt && "
    f"{COUNT} fa.csv -stat_edge mean -scale_file fa.txt"
)


def motion_corr(transform: str) -> str:
    """After the fMRIANTs example, on 5% of the voxels: a third of the time, and as accurate."""
    metric = "MI[first.nii,subset.nii,1,32,Regular,0.05]"
    return (
        f"antsMotionCorr -d 3 -o [moco,realigned.nii] -m {metric} "
        f"-t {transform}[0.1] -u 1 -e 1 -s 1x0 -f 2x1 -i 15x3 --random-seed 1"
    )


def propagate_labels(labels: str, grid: str, result: str, *transforms: str) -> str:
    chain = " ".join(f"-t {transform}" for transform in transforms)
    return f"antsApplyTransforms -d 3 -n NearestNeighbor -i {labels} -r {grid} -o {result} {chain}"


def dipy_motion() -> None:
    import nibabel as nib
    import numpy as np
    from dipy.align import motion_correction
    from dipy.core.gradients import gradient_table

    started, image, table = time.perf_counter(), nib.load("subset.nii"), np.load("gradients.npz")
    volumes = np.loadtxt("subset.txt", int)
    gradients = gradient_table(table["bvals"][volumes], bvecs=table["bvecs"][volumes])
    realigned, poses = motion_correction(image, gradients)
    realigned.to_filename("realigned.nii")
    np.save("result.npy", np.moveaxis(poses, 2, 0))
    print(time.perf_counter() - started)


def nilearn_signals() -> None:
    import numpy as np
    from nilearn.maskers import NiftiLabelsMasker

    started = time.perf_counter()
    band = {"t_r": 2.0, "high_pass": 0.01, "low_pass": 0.1}
    masker = NiftiLabelsMasker(
        "labels.nii", standardize="zscore_sample", detrend=True, reports=False, **band
    )
    signals = masker.fit_transform("series.nii", confounds=np.loadtxt("confounds.txt"))
    np.save("result.npy", np.corrcoef(signals.T))
    print(time.perf_counter() - started)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
