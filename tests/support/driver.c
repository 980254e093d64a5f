/* A stand-in for libnvidia-ml.so.1 and libcuda.so.1, steered by variables:
 *   FAKE_GPUS "name:major.minor,..."   FAKE_DRIVER   FAKE_CUDA (13000)   FAKE_MIG (slices on GPU 0)
 *   FAKE_NVML, FAKE_CUINIT and FAKE_CONTEXT: an error number, "hang" or "crash"   FAKE_FREE_MB
 *   FAKE_FASTEST_FIRST: libcuda numbers the GPUs backwards, unless CUDA_VISIBLE_DEVICES lists their UUIDs */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char *setting(const char *name, const char *usual) { return getenv(name) ? getenv(name) : usual; }

static int outcome(const char *name) {
    const char *value = setting(name, "0");
    if (!strcmp(value, "hang")) sleep(600);
    if (!strcmp(value, "crash")) *(volatile int *)NULL = 0;
    return atoi(value);
}

static int gpu(long long index, char *name, int *major, int *minor) {
    const char *at = setting("FAKE_GPUS", "");
    for (; at && index > 0; index--) at = strchr(at, ',') ? strchr(at, ',') + 1 : NULL;
    return at && sscanf(at, "%63[^:]:%d.%d", name, major, minor) == 3;
}

static int count(void) {
    char name[64];
    int major, minor, n = 0;
    while (gpu(n, name, &major, &minor)) n++;
    return n;
}

#ifdef NVML
int nvmlInitWithFlags(int flags) { return outcome("FAKE_NVML"); }
int nvmlSystemGetDriverVersion(char *out, int size) { strcpy(out, setting("FAKE_DRIVER", "580.95.05")); return 0; }
int nvmlSystemGetCudaDriverVersion(int *out) { *out = atoi(setting("FAKE_CUDA", "13000")); return 0; }
int nvmlDeviceGetCount_v2(int *out) { *out = count(); return 0; }
int nvmlDeviceGetHandleByIndex_v2(int index, long long *out) { *out = index + 1; return 0; }
int nvmlDeviceGetName(long long handle, char *out, int size) { int a, b; return !gpu(handle - 1, out, &a, &b); }
int nvmlDeviceGetUUID(long long handle, char *out, int size) {
    sprintf(out, "%s-%daaa", handle > 100 ? "MIG" : "GPU", (int)handle - 1);
    return 0;
}
int nvmlDeviceGetCudaComputeCapability(long long handle, int *major, int *minor) {
    char name[64];
    return gpu(handle - 1, name, major, minor) && *major ? 0 : 3;
}
int nvmlDeviceGetMigMode(long long handle, int *now, int *next) { *now = *next = handle == 1 && getenv("FAKE_MIG"); return 0; }
int nvmlDeviceGetMaxMigDeviceCount(long long handle, int *out) { *out = 7; return 0; }
int nvmlDeviceGetMigDeviceHandleByIndex(long long handle, int index, long long *out) {
    *out = 101 + index;
    return index < atoi(setting("FAKE_MIG", "0")) ? 0 : 6;
}
#else
int cuInit(int flags) { return outcome("FAKE_CUINIT"); }
int cuDriverGetVersion(int *out) { *out = atoi(setting("FAKE_CUDA", "13000")); return 0; }
int cuDeviceGetCount(int *out) { *out = count(); return 0; }
int cuDeviceGet(int *out, int index) {
    const char *uuid = setting("CUDA_VISIBLE_DEVICES", "");
    *out = getenv("FAKE_FASTEST_FIRST") ? count() - 1 - index : index;
    while ((uuid = strstr(uuid, "GPU-")) && index--) uuid++;
    if (uuid) *out = atoi(uuid + 4);
    return 0;
}
int cuDeviceGetName(char *out, int size, int device) { int a, b; return !gpu(device, out, &a, &b); }
int cuDeviceGetAttribute(int *out, int attribute, int device) {
    char name[64];
    int major, minor;
    gpu(device, name, &major, &minor);
    *out = attribute == 75 ? major : minor;
    return 0;
}
int cuGetErrorName(int error, const char **out) { *out = "CUDA_ERROR_FROM_THE_STAND_IN"; return 0; }

/* Runs a kernel in which thread i writes a * i + b, with a and b read from its PTX.
 * With FAKE_FAULT, the last number is wrong on the GPU that FAKE_FAULT_ON names. */
static long long current = 0;
static int factor, offset;
int cuDevicePrimaryCtxRetain(long long *out, int device) { *out = device + 1; return outcome("FAKE_CONTEXT"); }
int cuCtxSetCurrent(long long context) { current = context; return 0; }
int cuMemGetInfo_v2(size_t *free, size_t *total) {
    *total = 80000LL << 20;
    *free = atoll(setting("FAKE_FREE_MB", "80000")) << 20;
    return 0;
}
/* Code of the GPU's major and no later minor runs. Real PTX can take minutes to compile, so here it never ends. */
static int load_fatbin(const char *fatbin) {
    const char *entry, *end = fatbin + 16 + *(const long long *)(fatbin + 8);
    char name[64];
    int major, minor;
    gpu(current - 1, name, &major, &minor);
    for (entry = fatbin + 16; entry < end; entry += *(const int *)(entry + 4) + *(const long long *)(entry + 8)) {
        int arch = *(const int *)(entry + 28), is_ptx = *entry == 1;
        if (is_ptx) sleep(600);
        if (arch <= 10 * major + minor && arch / 10 == major) return 0;
    }
    return 209;
}
/* PTX loads if it is for no later GPU, and of no later version than FAKE_PTX. */
static int load_empty_module(const char *ptx) {
    char name[64];
    int major, minor, arch;
    double version;
    gpu(current - 1, name, &major, &minor);
    if (sscanf(ptx, ".version %lf .target sm_%d", &version, &arch) != 2) return 218;
    if (version > atof(setting("FAKE_PTX", "9.0"))) return 222;
    return arch <= 10 * major + minor ? 0 : 218;
}
int cuModuleLoadData(const char **out, const char *ptx) {
    const char *at = strstr(*out = ptx, "mad.lo.s32");
    if (*(const unsigned *)ptx == 0xBA55ED50) return load_fatbin(ptx);
    if (!at) return load_empty_module(ptx);
    return sscanf(at, "mad.lo.s32 %*[^,], %*[^,], %d, %d;", &factor, &offset) == 2 ? 0 : 218;
}
int cuModuleGetFunction(const char **out, const char *module, const char *name) {
    return (*out = strstr(module, name)) ? 0 : 500;
}
int cuMemAlloc_v2(void **out, size_t size) { return (*out = calloc(1, size)) ? 0 : 2; }
int cuLaunchKernel(void *function, int grid_x, int grid_y, int grid_z, int threads, int block_y, int block_z,
                   int shared, void *stream, void **parameters, void **extra) {
    int i, *out = *(int **)parameters[0];
    if (!current) return 201;
    for (i = 0; i < threads; i++) out[i] = factor * i + offset;
    if (getenv("FAKE_FAULT") && atoi(setting("FAKE_FAULT_ON", "0")) == current - 1) out[threads - 1]++;
    return 0;
}
int cuMemcpyDtoH_v2(void *out, const void *memory, size_t size) { memcpy(out, memory, size); return 0; }
#endif
