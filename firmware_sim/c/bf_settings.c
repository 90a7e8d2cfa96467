/* Checks new and stored settings against the firmware's bounds and the running model. */
#include "bf_jobs.h"

#define BF_KINDS 5 /* that settings can name. This runtime does not send the last, raw frames. */

static int is_allowed(const bf_settings *settings, const bf_limits *limits) {
    return (limits->sends & BF_ALL_KINDS) >> settings->send & 1 && settings->period_ms >= limits->min_period_ms &&
           settings->period_ms <= limits->max_period_ms && settings->heartbeat_s <= limits->max_heartbeat_s &&
           settings->per_frame && settings->per_frame <= (settings->heartbeat_s ? 1 : limits->max_per_frame);
}

void bf_check_settings(bf_updater *updater) {
    const bf_board *board = updater->board;
    const uint8_t *defaults = (const uint8_t *)&board->settings;
    bf_state *state = &updater->state;
    uint32_t defaults_id = bf_flash_crc(0, defaults, defaults + sizeof(bf_settings));
    if (state->defaults_id != defaults_id || !is_allowed(&state->settings, &board->limits)) {
        bf_copy(&state->settings, defaults, sizeof(bf_settings));
    }
    state->defaults_id = defaults_id;
}

unsigned bf_take_settings(bf_updater *updater, unsigned command, const uint8_t *body, size_t length) {
    const bf_limits *limits = &updater->board->limits;
    const bf_model *model = updater->device->model;
    bf_settings settings;
    (void)command;
    if (length != sizeof settings) return BF_REFUSED_MALFORMED;
    bf_copy(&settings, body, sizeof settings);
    if (settings.send >= BF_KINDS) return BF_REFUSED_MALFORMED;
    if (!is_allowed(&settings, limits)) return BF_REFUSED_BOUNDS;
    if ((settings.send == BF_COMPACT && !model->codebook) || !bf_frames_fit(model, &settings, limits)) {
        return BF_REFUSED_SETTINGS;
    }
    bf_copy(&updater->state.settings, &settings, sizeof settings);
    updater->changed = BF_NEW_SETTINGS;
    return BF_ACCEPTED;
}
