/* libcuda and NVML for a machine with no GPU, steered by variables. */
#include <stdlib.h>
#include <string.h>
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
int nvmlSystemGetDriverVersion(char *text, unsigned size) { strcpy(text, "570.86.15"); return 0; }
int nvmlSystemGetCudaDriverVersion(int *version) { return cuDriverGetVersion(version); }
int nvmlDeviceGetName(size_t device, char *text, unsigned size) { strcpy(text, "A40"); return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, size_t *device) { *device = index + 1; return 0; }

/* Programs hold 1 GiB on GPU 0, 2 GiB on GPU 1, and so on. FAKE_MIB is for the last GPU alone. */
static const unsigned long long TOTAL = 48ULL << 30;
static unsigned long long reserved(void) {
  return (unsigned long long)setting("FAKE_RESERVED_MIB", 0) << 20;
}
static unsigned long long allocated(size_t device) {
  int mib = setting("FAKE_MIB", -1);
  if (mib < 0) return (unsigned long long)device << 30;
  return device == setting("FAKE_GPUS", 1) ? (unsigned long long)mib << 20 : 0;
}
int nvmlDeviceGetMemoryInfo(size_t device, unsigned long long total_free_used[3]) {
  total_free_used[0] = TOTAL;
  total_free_used[2] = reserved() + allocated(device);
  total_free_used[1] = TOTAL - total_free_used[2];
  return setting("FAKE_MEMORY_ERROR", 0);
}
struct memory { unsigned version; unsigned long long total, reserved, free, used; };
int nvmlDeviceGetMemoryInfo_v2(size_t device, struct memory *memory) {
  memory->total = TOTAL;
  memory->reserved = reserved();
  memory->used = allocated(device);
  memory->free = TOTAL - reserved() - allocated(device);
  return setting("FAKE_MEMORY_V2_ERROR", setting("FAKE_MEMORY_ERROR", 0));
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
