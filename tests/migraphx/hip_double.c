/* A library with HIP's signatures. Its "device" addresses cannot be read by the host, as real ones cannot. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define TAG ((uintptr_t)1 << 62)
int live_buffers, out_of_memory;

void *behind(const void *device) { return (uintptr_t)device & TAG ? (void *)((uintptr_t)device ^ TAG) : NULL; }
const char *hipGetErrorString(int status) { return status == 2 ? "out of memory" : "invalid argument"; }
int hipDeviceSynchronize(void) { return 0; }

int hipMalloc(void **address, size_t size) {
    if (out_of_memory) return 2;
    live_buffers++;
    *address = (void *)((uintptr_t)malloc(size) | TAG);
    return 0;
}

int hipFree(void *address) {
    live_buffers--;
    free(behind(address));
    return 0;
}

int hipMemcpy(void *to, const void *from, size_t size, int kind) {
    if (kind == 1 && behind(to) && !behind(from)) memcpy(behind(to), from, size);
    else if (kind == 2 && behind(from) && !behind(to)) memcpy(to, behind(from), size);
    else return 1;
    return 0;
}
