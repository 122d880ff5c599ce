"""The `blas=` key: which vendor library PyTorch sends its GEMMs to. Worker side."""

import os

import torch

from compare.errors import StepFailed, Unsupported

# PyTorch has no name for rocBLAS: it calls the plain library "cublas" on both platforms.
_ROCM = {"rocblas": "cublas", "hipblaslt": "cublaslt", "ck": "ck"}
_CUDA = {"cublas": "cublas", "cublaslt": "cublaslt"}


def select_blas(name: str) -> None:
    """Holds for the whole process. Raises unless PyTorch reports that very library afterwards."""
    platform, names = ("ROCm", _ROCM) if torch.version.hip else ("CUDA", _CUDA)
    if not torch.cuda.is_available():
        raise Unsupported(f"blas={name} needs a GPU, and this PyTorch has none")
    if name not in names:
        raise Unsupported(f"blas={name} does not exist on {platform}, which has {', '.join(names)}")
    if names[name] != "cublaslt":
        # Otherwise a GEMM with a bias goes to the Lt library whatever the choice.
        os.environ["DISABLE_ADDMM_CUDA_LT"] = "1"
    if name == "rocblas":
        os.environ["ROCBLAS_USE_HIPBLASLT"] = "0"  # on newer GPUs it would hand its GEMMs to hipBLASLt
    try:
        torch.backends.cuda.preferred_blas_library(names[name])
    except RuntimeError as error:
        raise Unsupported(f"this PyTorch refuses blas={name}: {str(error).splitlines()[0]}") from error
    in_use = str(torch.backends.cuda.preferred_blas_library()).rpartition(".")[2].lower()
    if in_use != names[name]:
        shown = next((ours for ours, theirs in names.items() if theirs == in_use), in_use)
        raise StepFailed(f"blas={name} was asked for, but PyTorch fell back to {shown} on this GPU")
