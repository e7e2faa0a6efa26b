/* A stand-in for libcuda.so.1: one GPU with one allocation, which holds its callers to the driver API's rules. */
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { INVALID_VALUE = 1, NOT_INITIALIZED = 3, INVALID_DEVICE = 101, INVALID_CONTEXT = 201, NOT_SUPPORTED = 801 };

/* Set, and read, by the test. A queued kernel fills `kernel_target`, once somebody waits for the stream. */
struct {
	uint64_t start, size, fd, offers_dma_buf, expandable, ordering;
	uint64_t kernel_target, kernel_size, kernel_byte;
	uint64_t exports, flushes, sync_memops;
} gpu;

static int ready, context, stream;
static __thread int depth;

int cuInit(unsigned flags) { return flags ? INVALID_VALUE : (ready = 1, 0); }
int cuGetErrorName(int error, const char **name) { return *name = error == NOT_SUPPORTED ? "CUDA_ERROR_NOT_SUPPORTED" : NULL, 0; }
int cuDeviceGet(int *device, int ordinal) { return !ready ? NOT_INITIALIZED : ordinal ? INVALID_DEVICE : (*device = 7, 0); }
int cuDevicePrimaryCtxRetain(void **out, int device) { return device != 7 ? INVALID_DEVICE : (*out = &context, 0); }
int cuDeviceGetPCIBusId(char *text, int size, int device) { return device != 7 || snprintf(text, size, "0000:1B:00.0") < 0; }
int cuCtxPushCurrent_v2(void *pushed) { return pushed != &context ? INVALID_CONTEXT : (depth++, 0); }
int cuCtxPopCurrent_v2(void **out) { return !depth ? INVALID_CONTEXT : (depth--, *out = &context, 0); }
int cuStreamCreate(void **out, unsigned flags) { return !depth ? INVALID_CONTEXT : flags != 1 || !(*out = &stream); }

int cuDeviceGetAttribute(int *value, int attribute, int device)
{
	if (attribute != 117 && attribute != 118 && (attribute != 124 || !gpu.offers_dma_buf))
		return INVALID_VALUE;	/* as a driver that is older than the attribute */
	*value = attribute == 118 ? gpu.ordering : 1;
	return device != 7 ? INVALID_DEVICE : 0;
}

int cuStreamSynchronize(void *waited)
{
	if (!depth || waited != &stream)
		return INVALID_CONTEXT;
	if (gpu.kernel_size)
		memset((void *)gpu.kernel_target, gpu.kernel_byte, gpu.kernel_size);
	gpu.kernel_size = 0;
	return 0;
}

int cuPointerSetAttribute(const int *value, int attribute, uint64_t address)
{
	if (attribute != 6 || address - gpu.start >= gpu.size)
		return INVALID_VALUE;
	return gpu.expandable ? NOT_SUPPORTED : (gpu.sync_memops = *value, 0);
}

int cuMemGetHandleForAddressRange(int *fd, uint64_t address, size_t size, int type, unsigned long long flags)
{
	if (!depth)
		return INVALID_CONTEXT;
	if (address != gpu.start || size > gpu.size || size % getpagesize() || type != 1 || flags)
		return INVALID_VALUE;
	*fd = dup(gpu.fd);
	gpu.exports++;
	return 0;
}

int cuFlushGPUDirectRDMAWrites(int target, int scope)
{
	return !depth ? INVALID_CONTEXT : target || scope != 100 ? INVALID_VALUE : (gpu.flushes++, 0);
}
