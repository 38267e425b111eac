/* A stand-in for the CUDA driver: it has two cards, whose UUIDs are all 2s and all 1s, in that order. */
#include <string.h>

static int started;

int cuInit(unsigned flags) { started = 1; return 0; }
int cuDeviceGetCount(int *count) { if (!started) return 3; *count = 2; return 0; }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return 0; }
int cuDeviceGetUuid(char *uuid, int device) { memset(uuid, device ? 0x11 : 0x22, 16); return 0; }
