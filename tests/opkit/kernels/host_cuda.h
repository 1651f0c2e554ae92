// Just enough of CUDA to run a kernel of independent jobs as one thread on the CPU.
#define __global__
#define __device__
#define __align__(bytes)
static const struct { int x; } blockIdx = {0}, threadIdx = {0}, blockDim = {1}, gridDim = {1};
