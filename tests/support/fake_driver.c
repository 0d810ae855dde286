/* libcuda and NVML for a machine with no GPU, steered by variables. */
#include <stdlib.h>
#include <unistd.h>

static int setting(const char *name, int otherwise) {
  const char *value = getenv(name);
  return value ? atoi(value) : otherwise;
}

int cuInit(unsigned flags) { return setting("FAKE_CUINIT", 0); }
int cuDeviceGetCount(int *count) { *count = setting("FAKE_GPUS", 1); return 0; }
int cuDriverGetVersion(int *version) { *version = setting("FAKE_CUDA", 12080); return 0; }

int nvmlInitWithFlags(unsigned flags) { return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = setting("FAKE_GPUS", 1); return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, size_t *device) { *device = index + 1; return 0; }
/* GPU 0 holds 1 GiB, GPU 1 holds 2 GiB, and so on. */
int nvmlDeviceGetMemoryInfo(size_t device, unsigned long long total_free_used[3]) {
  total_free_used[0] = 48ULL << 30;
  total_free_used[2] = (unsigned long long)device << 30;
  total_free_used[1] = total_free_used[0] - total_free_used[2];
  return 0;
}
int nvmlDeviceGetEnforcedPowerLimit(void *device, unsigned *mw) { *mw = 300000; return 0; }
int nvmlDeviceGetPowerUsage(void *device, unsigned *mw) {
  *mw = 1000 * setting("FAKE_WATTS", 20);
  return 0;
}
int nvmlDeviceGetUtilizationRates(size_t device, unsigned rates[2]) {
  while (setting("FAKE_NVML_HANGS", 0)) sleep(1);
  rates[0] = setting("FAKE_IDLE_GPU", -1) + 1 == device ? 0 : setting("FAKE_BUSY", 0);
  rates[1] = 0;
  return 0;
}
