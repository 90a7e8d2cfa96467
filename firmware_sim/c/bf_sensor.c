/* Converts the counts for which 32 bits are not enough. */
#include "bf_internal.h"

/* Rounds to the nearest count, with ties to even, as Python rounds the physical value. */
int32_t bf_convert(bf_device *device, const bf_sensor *sensor, int32_t count) {
    uint64_t exact = sensor->start + sensor->step * ((uint32_t)count - (uint32_t)sensor->low);
    /* A step such as 0.1 is not exact in binary, so a value within 2^-22 of a tie is treated as a tie. */
    exact += ((uint64_t)1 << 45) + ((uint64_t)1 << 24);
    int32_t nearest = (int32_t)(exact >> 46);
    if (!((uint32_t)(exact >> 25) & 0x1FFFFF)) nearest &= ~(int32_t)1;
    nearest -= BF_POW2(16);
    if (nearest >= INT16_MIN && nearest <= INT16_MAX) return nearest;
    device->saturated = device->filled;
    return nearest < 0 ? INT16_MIN : INT16_MAX;
}
