/* Checks new settings against the firmware's bounds and the running model. */
#include "bf_jobs.h"

#define BF_KINDS 5 /* that settings can name. This runtime does not send the last, raw frames. */

unsigned bf_take_settings(bf_updater *updater, unsigned command, const uint8_t *body, size_t length) {
    const bf_limits *limits = &updater->board->limits;
    const bf_model *model = updater->device->model;
    bf_settings settings;
    (void)command;
    if (length != sizeof settings) return BF_REFUSED_MALFORMED;
    bf_copy(&settings, body, sizeof settings);
    if (settings.send >= BF_KINDS) return BF_REFUSED_MALFORMED;
    if (!((limits->sends & BF_ALL_KINDS) >> settings.send & 1) || settings.period_ms < limits->min_period_ms ||
        settings.period_ms > limits->max_period_ms || settings.heartbeat_s > limits->max_heartbeat_s ||
        !settings.per_frame || settings.per_frame > (settings.heartbeat_s ? 1 : limits->max_per_frame)) {
        return BF_REFUSED_BOUNDS;
    }
    if ((settings.send == BF_COMPACT && !model->codebook) || !bf_frames_fit(model, &settings, limits)) {
        return BF_REFUSED_SETTINGS;
    }
    bf_copy(&updater->state.settings, &settings, sizeof settings);
    updater->changed = BF_NEW_SETTINGS;
    return BF_ACCEPTED;
}
