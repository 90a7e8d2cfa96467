/* Converts the counts for which 32 bits are not enough. */
#include "bf_internal.h"

/* The top half of a product. A Cortex-M0+ has no instruction for it, and the library's routine is twice as large. */
BF_INLINE uint32_t high_product(uint32_t x, uint32_t y) {
    uint32_t x_low = (uint16_t)x, y_low = (uint16_t)y, middle = (x >> 16) * y_low + (x_low * y_low >> 16);
    return (x >> 16) * (y >> 16) + (middle >> 16) + ((x_low * (y >> 16) + (uint16_t)middle) >> 16);
}

/* Rounds to the nearest count, with ties to even, as Python rounds the physical value. */
int32_t bf_convert(bf_device *device, const bf_sensor *sensor, int32_t count) {
    uint32_t index = (uint32_t)count - (uint32_t)sensor->low, step_low = (uint32_t)sensor->step;
    uint32_t high = high_product(index, step_low) + index * (uint32_t)(sensor->step >> 32);
    uint64_t exact = sensor->start + ((uint64_t)high << 32 | index * step_low);
    /* A step such as 0.1 is not exact in binary, so a value within 2^-22 of a tie is treated as a tie. */
    exact += ((uint64_t)1 << 45) + ((uint64_t)1 << 24);
    int32_t nearest = (int32_t)(exact >> 46) - BF_POW2(16);
    if (!((uint32_t)(exact >> 25) << 11)) nearest &= ~(int32_t)1;
    if (nearest == (int16_t)nearest) return nearest;
    device->saturated = device->filled;
    return INT16_MAX ^ nearest >> 31;
}
