"""The Triton kernels that the ops and the torch back end share."""
