/* Replaces the features with their distances from the landmarks. */
#include "bf_internal.h"

void bf_measure_distances(bf_device *device) {
    const bf_landmarks *landmarks = device->model->landmarks;
    unsigned inputs = device->model->features->count, count = device->model->n_features;
    int32_t *sums = BF_SCRATCH(device);
    uint32_t coordinate = 0;
    for (unsigned landmark = 0; landmark < count; landmark++) {
        int32_t sum = 0;
        for (unsigned i = 0; i < inputs; i++) {
            int32_t difference = device->features[i] - landmarks->step * bf_at(&landmarks->points, coordinate++);
            sum += difference * difference;
            if (sum > BF_POW2(30)) sum = BF_POW2(30);
        }
        sums[landmark] = sum;
    }
    for (unsigned landmark = 0; landmark < count; landmark++) {
        int32_t distance = (int32_t)bf_isqrt((uint32_t)sums[landmark]);
        int32_t scaled = (distance - bf_at(&landmarks->centres, landmark)) * landmarks->gain >> 8;
        device->features[landmark] = (int16_t)bf_clip(scaled, BF_FEATURE_LIMIT);
    }
}
