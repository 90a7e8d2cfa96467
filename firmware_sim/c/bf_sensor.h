/* Converts a sensor's counts to the model's counts, for the functions that collect samples. */
#ifndef BF_SENSOR_H
#define BF_SENSOR_H

#include "bf_internal.h"

/* A channel's count in a sample, if the model has an axis map. The map's signs are part of the sensors' scales. */
#define BF_MAPPED_COUNT(sample, sensor) (*BF_OFFSET(const int32_t, sample, (sensor)->source))

/* A count that saturates costs no more than a quick one. It marks the latest sample that `filled` includes. */
BF_INLINE int32_t bf_model_count(bf_device *device, const bf_sensor *sensor, int32_t count) {
    uint32_t index = (uint32_t)count - (uint32_t)sensor->first;
    if (index < sensor->quick) {
        uint32_t fine = (index * sensor->fine_step + sensor->fine_start) >> sensor->shift;
        return (int32_t)(index * sensor->coarse_step + sensor->coarse_start + fine) >> 16;
    }
    if (count >= sensor->low && count <= sensor->high) return device->model->convert(device, sensor, count);
    device->saturated = device->filled;
    return count < sensor->low ? sensor->below : ~sensor->below;
}

#endif
