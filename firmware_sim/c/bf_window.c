/* Collects samples into a window, which holds one channel after another. */
#include "bf_sensor.h"

/* Starts the next window with the samples that it shares with the last. */
static BF_NOINLINE void slide(bf_device *device) {
    const bf_model *model = device->model;
    size_t window = model->window, hop = model->hop < window ? (size_t)model->hop : window;
    device->filled = (uint16_t)(window - hop);
    device->saturated = (uint16_t)(device->saturated > hop ? device->saturated - hop : 0);
    for (size_t channel = 0; hop < window && channel < model->channels; channel++) {
        int16_t *x = device->samples + channel * window;
        for (size_t t = 0; t < window - hop; t++) x[t] = x[t + hop];
    }
}

static BF_NOINLINE int complete(bf_device *device) {
    const bf_model *model = device->model;
    if (model->hop > model->window) device->skip = model->hop - model->window;
    device->number++;
    return 1;
}

BF_INLINE int collect(bf_device *device, const int32_t *sample, size_t channels) {
    const bf_model *model = device->model;
    const bf_sensor *sensor = model->sensors;
    if (device->filled == model->window) slide(device);
    int16_t *stored = device->samples + device->filled++;
    for (const int32_t *last = sample + channels - 1;; sample++, sensor = sensor->next) {
        *stored = (int16_t)bf_model_count(device, sensor, *sample);
        if (sample == last) break;
        stored += model->window;
    }
    return device->filled == model->window ? complete(device) : 0;
}

int bf_collect_window(bf_device *device, const int32_t *sample) {
    return collect(device, sample, device->model->channels);
}

int bf_collect_one_channel(bf_device *device, const int32_t *sample) { return collect(device, sample, 1); }
