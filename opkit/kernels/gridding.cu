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
    Complex *__restrict__ samples, const int *__restrict__ arm_of,                              \
        const Complex *__restrict__ temporal, const int *__restrict__ indices,                  \
        const REAL *__restrict__ taps
// `samples` is (image, coil, group, sample), so neighbouring threads touch neighbouring values.
#define SAMPLES_OF(group, coil)                                                                 \
    (samples + (((group) / groups * coils + (coil)) * groups + (group) % groups) * length)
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

// A job is a sample of one group. `indices` and `taps` are (arm, width, sample).
extern "C" __global__ void interpolate(BATCH, TABLES, idx width) {
    EACH_JOB {
        idx own = job / length, m = job % length, group = first_group + own;
        idx first = arm_of[group] * width * length + m;
        const Complex *timing = temporal + (first_segment * timings + group % timings) * length + m;
        EACH_BLOCK {
            Complex sum[LANES] = {};
            for (idx l = 0; l < batch_segments; l++) {
                const Complex *planes = grid + ((own * batch_segments + l) * coils + block) * points;
                Complex factor = timing[l * timings * length];
                for (idx entry = first; entry < first + width * length; entry += length) {
                    const Complex *values = planes + indices[entry];
                    Complex weight = taps[entry] * factor;
                    EACH_LANE sum[c] = sum[c] + weight * values[c * points];
                }
            }
            Complex *out = SAMPLES_OF(group, block) + m;
            EACH_LANE out[c * groups * length] = out[c * groups * length] + sum[c];
        }
    }
}

// A job is a point of one group's and segment's grids. `spans` is (arm, point, 2): its entries.
extern "C" __global__ void spread(BATCH, TABLES, const idx *__restrict__ spans) {
    EACH_JOB {
        idx unit = job / points, point = job % points;
        idx group = first_group + unit / batch_segments;
        idx segment = first_segment + unit % batch_segments;
        const idx *span = spans + 2 * (arm_of[group] * points + point);
        const Complex *timing = temporal + (segment * timings + group % timings) * length;
        EACH_BLOCK {
            const Complex *values = SAMPLES_OF(group, block);
            Complex sum[LANES] = {};
            for (idx entry = span[0]; entry < span[1]; entry++) {
                idx m = indices[entry];
                Complex weight = taps[entry] * conjugate(timing[m]);
                EACH_LANE sum[c] = sum[c] + weight * values[c * groups * length + m];
            }
            EACH_LANE grid[(unit * coils + block + c) * points + point] = sum[c];
        }
    }
}

// A job is one of `extras` (batch_groups, batch_segments, coils, count), which `spread` has filled.
// The first that belongs to a point adds all of that point's to it.
extern "C" __global__ void collect(BATCH, const Complex *__restrict__ extras, idx count,
                                   const int *__restrict__ arm_of, const int *__restrict__ owners) {
    EACH_JOB {
        idx plane = job / count, extra = job % count;
        const int *owner = owners + arm_of[first_group + plane / (batch_segments * coils)] * count;
        idx point = owner[extra];
        if (point < 0 || (extra > 0 && owner[extra - 1] == point)) continue;
        Complex sum = grid[plane * points + point];
        for (; extra < count && owner[extra] == point; extra++)
            sum = sum + extras[plane * count + extra];
        grid[plane * points + point] = sum;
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
