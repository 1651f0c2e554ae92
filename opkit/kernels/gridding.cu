// The kernels of batched_encoder.py. REAL and LANES are defined before this text.
//
// Each job is independent of the others and uses no shared memory, so the tests can also compile
// this file for the CPU and run it as a single thread.

typedef long long idx;

struct __align__(2 * sizeof(REAL)) Complex {
    REAL re, im;
};

__device__ inline Complex operator+(Complex a, Complex b) { return {a.re + b.re, a.im + b.im}; }
__device__ inline Complex operator*(REAL a, Complex b) { return {a * b.re, a * b.im}; }
__device__ inline Complex operator*(Complex a, Complex b) {
    return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}
__device__ inline Complex conjugate(Complex a) { return {a.re, -a.im}; }

// `grid` is (batch_groups, batch_segments, coils, points). An image has `groups` groups.
#define BATCH                                                                                   \
    idx jobs, idx first_group, idx first_segment, idx batch_groups, idx batch_segments,         \
        idx groups, idx timings, idx coils, idx points, idx voxels, idx depth, idx length,      \
        Complex *__restrict__ grid
#define TERMS                                                                                   \
    Complex *__restrict__ images, const Complex *__restrict__ weights,                          \
        const int *__restrict__ weight_of, const Complex *__restrict__ spatial,                 \
        const Complex *__restrict__ maps
#define TABLES                                                                                  \
    Complex *__restrict__ samples, const idx *__restrict__ starts,                              \
        const int *__restrict__ indices, const REAL *__restrict__ taps,                         \
        const int *__restrict__ arm_of, const Complex *__restrict__ temporal
#define EACH_JOB                                                                                \
    for (idx job = (idx)blockIdx.x * blockDim.x + threadIdx.x; job < jobs;                      \
         job += (idx)gridDim.x * blockDim.x)
// A block of coils stays in registers only if its loops are unrolled.
#define EACH_LANE _Pragma("unroll") for (int c = 0; c < LANES; c++) if (block + c < coils)
#define EACH_BLOCK for (idx block = 0; block < coils; block += LANES)

// A job is a point of one group's and segment's grids.
extern "C" __global__ void embed(BATCH, TERMS, const int *__restrict__ voxel_of, idx separate) {
    EACH_JOB {
        idx unit = job / points, point = job % points, first = voxel_of[point] * depth;
        idx group = first_group + unit / batch_segments;
        idx segment = first_segment + unit % batch_segments;
        const Complex *own = maps + separate * group * coils * voxels;
        EACH_BLOCK {
            Complex sum[LANES] = {};
            for (idx j = first; first >= 0 && j < first + depth; j++) {
                Complex value = images[group / groups * voxels + j] *
                                weights[weight_of[group] * voxels + j] *
                                spatial[segment * voxels + j];
                EACH_LANE sum[c] = sum[c] + value * own[(block + c) * voxels + j];
            }
            EACH_LANE grid[(unit * coils + block + c) * points + point] = sum[c];
        }
    }
}

// A job is a sample of one group.
extern "C" __global__ void interpolate(BATCH, TABLES) {
    EACH_JOB {
        idx own = job / length, m = job % length, group = first_group + own;
        idx row = arm_of[group] * length + m;
        EACH_BLOCK {
            Complex sum[LANES] = {};
            for (idx l = 0; l < batch_segments; l++) {
                const Complex *planes = grid + ((own * batch_segments + l) * coils + block) * points;
                Complex value[LANES] = {};
                for (idx entry = starts[row]; entry < starts[row + 1]; entry++)
                    EACH_LANE value[c] = value[c] + taps[entry] * planes[c * points + indices[entry]];
                Complex weight = temporal[((first_segment + l) * timings + group % timings) * length + m];
                EACH_LANE sum[c] = sum[c] + weight * value[c];
            }
            Complex *out = samples + (group * length + m) * coils + block;
            EACH_LANE out[c] = out[c] + sum[c];
        }
    }
}

// A job is a point of one group's and segment's grids.
extern "C" __global__ void spread(BATCH, TABLES) {
    EACH_JOB {
        idx unit = job / points, point = job % points;
        idx group = first_group + unit / batch_segments;
        idx segment = first_segment + unit % batch_segments;
        idx row = arm_of[group] * points + point;
        const Complex *by_sample = temporal + (segment * timings + group % timings) * length;
        EACH_BLOCK {
            Complex sum[LANES] = {};
            for (idx entry = starts[row]; entry < starts[row + 1]; entry++) {
                idx m = indices[entry];
                Complex weight = taps[entry] * conjugate(by_sample[m]);
                EACH_LANE sum[c] = sum[c] + weight * samples[(group * length + m) * coils + block + c];
            }
            EACH_LANE grid[(unit * coils + block + c) * points + point] = sum[c];
        }
    }
}

// A job is a voxel of one of the images that the batch's groups see.
extern "C" __global__ void extract(BATCH, TERMS, const int *__restrict__ cells) {
    EACH_JOB {
        idx image = first_group / groups + job / voxels, j = job % voxels, cell = cells[j / depth];
        idx begin = image * groups - first_group, end = begin + groups;
        Complex total = {};
        for (idx own = begin < 0 ? 0 : begin; own < end && own < batch_groups; own++) {
            Complex sum = {};
            for (idx l = 0; l < batch_segments; l++) {
                const Complex *planes = grid + (own * batch_segments + l) * coils * points + cell;
                Complex combined = {};
                for (idx c = 0; c < coils; c++)
                    combined = combined + conjugate(maps[c * voxels + j]) * planes[c * points];
                sum = sum + conjugate(spatial[(first_segment + l) * voxels + j]) * combined;
            }
            total = total + conjugate(weights[weight_of[first_group + own] * voxels + j]) * sum;
        }
        images[image * voxels + j] = images[image * voxels + j] + total;
    }
}
