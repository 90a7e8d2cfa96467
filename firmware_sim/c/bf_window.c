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

BF_INLINE int collect(bf_device *device, const int32_t *sample, int one_channel, int mapped) {
    const bf_model *model = device->model;
    if (device->filled == model->window) slide(device);
    const bf_sensor *sensor = model->sensors;
    size_t at = 2 * (size_t)device->filled++, left = one_channel ? 1 : model->channels, step = 2 * model->window;
    do {
        int32_t count = mapped ? BF_MAPPED_COUNT(sample, sensor) : *sample++;
        *BF_OFFSET(int16_t, device->samples, at) = (int16_t)bf_model_count(device, sensor, count);
        at += step;
        sensor = sensor->next;
    } while (mapped ? sensor != NULL : --left != 0);
    return 2 * (size_t)device->filled == step ? complete(device) : 0;
}

int bf_collect_window(bf_device *device, const int32_t *sample) { return collect(device, sample, 0, 0); }

int bf_collect_window_mapped(bf_device *device, const int32_t *sample) { return collect(device, sample, 0, 1); }

int bf_collect_one_channel(bf_device *device, const int32_t *sample) { return collect(device, sample, 1, 0); }
