/* Recovers the state after a boot, opens the model that is to run, and hands each downlink to its job. */
#include "bf_jobs.h"

#define BF_DOWNLINK_VERSION_1 0x10
#define BF_DOWNLINK_HEADER_BYTES 3
#define BF_HEARTBEAT_BYTES 4 /* the most that it adds to a frame's header */

void bf_swap(bf_updater *updater, unsigned phase) {
    bf_state *state = &updater->state;
    uint8_t current = state->current;
    state->current = state->spare;
    state->spare = current;
    state->spare_crc = state->image_crc;
    state->phase = (uint8_t)phase;
    updater->changed = BF_NEW_MODEL;
}

void bf_roll_back(bf_updater *updater) {
    bf_state *state = &updater->state;
    if (state->spare == BF_NOWHERE) {
        state->spare = BF_LINKED;
        bf_copy(&state->settings, &updater->board->settings, sizeof(bf_settings));
    }
    bf_swap(updater, BF_IDLE);
    state->spare = BF_NOWHERE;
    state->spare_crc = 0;
}

void bf_give_up_trial(bf_updater *updater, unsigned refusal) {
    bf_roll_back(updater);
    updater->state.refusal = (uint8_t)refusal;
    bf_save(updater);
    bf_report_soon(updater);
}

void bf_update_start(bf_updater *updater, const bf_board *board, const char *name) {
    const uint8_t *description = board->firmware->description, *limits = (const uint8_t *)&board->limits;
    bf_state *state = &updater->state;
    uint32_t crc = 0;
    bf_clear(updater, sizeof *updater);
    updater->board = board;
    updater->battery = BF_NO_BATTERY;
    updater->changed = BF_NEW_MODEL;
    while (*name) crc = bf_crc(crc, (uint8_t)*name++);
    state->generation = (uint16_t)crc;
    bf_recall(updater);
    crc = bf_flash_crc(0, description, description + board->firmware->description_bytes);
    crc = bf_flash_crc(crc, limits, limits + sizeof(bf_limits));
    if (state->description_crc != crc) { /* of what another firmware left, only the generation is kept */
        uint16_t generation = state->generation;
        bf_clear(state, sizeof *state);
        state->generation = generation;
        state->description_crc = crc;
        bf_roll_back(updater);
    } else if (state->phase == BF_TRIAL) {
        if (++state->boots > board->limits.trial_boots) bf_give_up_trial(updater, BF_REFUSED_REBOOTS);
        else bf_save(updater);
    }
    bf_report_soon(updater);
}

int bf_frames_fit(const bf_model *model, const bf_settings *settings, const bf_limits *limits) {
    uint32_t body_bytes = BF_BODY_BYTES(model, settings->send), header_bytes = BF_FRAME_HEADER_BYTES;
    if (settings->heartbeat_s) header_bytes += BF_HEARTBEAT_BYTES;
    return (model->classify || !(settings->heartbeat_s || settings->send == BF_LABEL)) &&
           header_bytes + body_bytes <= limits->uplink_bytes &&
           4 * BF_QUEUE_WORDS(settings->per_frame, body_bytes) <= limits->queue_bytes;
}

static unsigned open_current(bf_updater *updater) {
    const bf_board *board = updater->board;
    const bf_model *model = board->firmware->model;
    if (updater->state.current != BF_LINKED) {
        unsigned refusal = board->load_slot(updater);
        if (refusal) return refusal;
        model = &board->loaded->model;
    }
    if (!bf_frames_fit(model, &updater->state.settings, &board->limits)) return BF_REFUSED_SETTINGS;
    if (bf_open(&updater->device, model, board->ram, (size_t)board->limits.ram_bytes)) return BF_REFUSED_RAM;
    bf_copy(&updater->state.image_crc, model->image + model->image_bytes - 4, 4);
    return BF_ACCEPTED;
}

bf_status bf_update_open(bf_updater *updater, uint32_t now_ms) {
    unsigned refusal = open_current(updater);
    if (refusal) {
        unsigned tries = 2; /* the spare, and then the firmware's own model and settings */
        do {
            if (!tries--) return refusal == BF_REFUSED_RAM ? BF_ERROR_RAM : BF_ERROR_LIMIT;
            bf_roll_back(updater);
        } while (open_current(updater));
        updater->state.refusal = (uint8_t)refusal;
        bf_save(updater);
    }
    if (updater->changed == BF_NEW_MODEL) {
        if (updater->sampling == BF_MEASURING) updater->sampling = BF_NOT_SAMPLING;
        updater->trial_end_ms = now_ms + 1000 * updater->board->limits.trial_s;
    }
    updater->changed = 0;
    return BF_OK;
}

void bf_update_receive(bf_updater *updater, const uint8_t *downlink, size_t length) {
    const bf_board *board = updater->board;
    if (updater->changed || length < BF_DOWNLINK_HEADER_BYTES || downlink[0] >> 7) return;
    updater->peeked = updater->part = 0;
    if ((downlink[1] | (unsigned)downlink[2] << 8) != updater->state.generation) return;
    unsigned command = downlink[0] - (unsigned)BF_DOWNLINK_VERSION_1, refusal = BF_REFUSED_UNSUPPORTED;
    bf_job *job = command < BF_SET ? board->take_models : command == BF_SET ? board->take_settings : board->take_samples;
    bf_report_soon(updater);
    updater->state.refusal = BF_ACCEPTED;
    length -= BF_DOWNLINK_HEADER_BYTES;
    if (command == BF_DESCRIBE) {
        refusal = length ? BF_REFUSED_MALFORMED : BF_ACCEPTED;
        if (!length) updater->described = 0;
    } else if (job && command <= BF_RESEND) {
        refusal = job(updater, command, downlink + BF_DOWNLINK_HEADER_BYTES, length);
    }
    updater->state.refusal = (uint8_t)refusal;
    bf_save(updater);
}
