/* Recovers the state after a boot, opens the model that is to run, and hands each downlink to its job. */
#include "bf_jobs.h"

#define BF_DOWNLINK_VERSION_1 0x10
#define BF_DOWNLINK_HEADER_BYTES 3
#define BF_FALLBACKS 2 /* the spare, and then the firmware's own model and settings */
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
    if (!state->spare_crc) {
        state->spare = BF_LINKED;
        bf_copy(&state->settings, &updater->board->settings, sizeof(bf_settings));
    }
    bf_swap(updater, BF_IDLE);
    state->spare_crc = 0;
}

void bf_give_up_trial(bf_updater *updater, unsigned refusal) {
    bf_roll_back(updater);
    updater->state.refusal = (uint8_t)refusal;
    bf_save(updater);
    bf_report_soon(updater);
}

void bf_update_start(bf_updater *updater, const bf_board *board, uint16_t seed) {
    bf_state *state = &updater->state;
    bf_clear(updater, sizeof *updater);
    updater->board = board;
    updater->battery = BF_NO_BATTERY;
    updater->changed = BF_NEW_MODEL;
    state->generation = seed;
    bf_report_soon(updater);
    bf_recall(updater);
    const uint8_t *exported = board->firmware->description, *limits = (const uint8_t *)&board->limits;
    uint32_t exported_bytes = board->firmware->description_bytes;
    updater->undescribed = updater->description_bytes = exported_bytes + (uint32_t)sizeof(bf_limits);
    uint32_t crc = bf_flash_crc(0, exported, exported + exported_bytes);
    state->description_crc = bf_flash_crc(crc, limits, limits + sizeof(bf_limits));
    uint32_t slots_id = board->firmware->linked_id + board->limits.slot_bytes;
    if (state->slots_id != slots_id) { /* a cable has brought another model, or moved the slots */
        state->slots_id = slots_id;
        state->spare_crc = state->refusal = 0;
        bf_roll_back(updater);
    } else if (state->phase == BF_TRIAL) {
        if (++state->boots > board->limits.trial_boots) bf_give_up_trial(updater, BF_REFUSED_REBOOTS);
        else bf_save(updater);
    }
}

int bf_frames_fit(const bf_model *model, const bf_settings *settings, const bf_limits *limits) {
    uint32_t body_bytes = BF_BODY_BYTES(model, settings->send);
    BF_OPAQUE(body_bytes); /* or GCC repeats what follows for each kind */
    if (4 * BF_QUEUE_WORDS(settings->per_frame, body_bytes) > limits->queue_bytes) return 0;
    if (settings->heartbeat_s) body_bytes += BF_HEARTBEAT_BYTES;
    if ((settings->heartbeat_s || settings->send == BF_LABEL) && !model->n_classes) return 0;
    return BF_FRAME_HEADER_BYTES + body_bytes <= limits->uplink_bytes;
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
    unsigned failures = 0;
    for (unsigned refusal; (refusal = open_current(updater)) != 0; bf_roll_back(updater)) {
        if (!failures) updater->state.refusal = (uint8_t)refusal;
        if (++failures > BF_FALLBACKS) return BF_ERROR_LIMIT;
        BF_OPAQUE(failures); /* or GCC unrolls the loop */
    }
    if (failures) bf_save(updater);
    if (updater->changed == BF_NEW_MODEL) {
        if (updater->sampling == BF_MEASURING) updater->sampling = BF_NOT_SAMPLING;
        updater->trial_end_ms = now_ms + 1000 * updater->board->limits.trial_s;
    }
    updater->changed = 0;
    return BF_OK;
}

static unsigned obey(bf_updater *updater, unsigned command, const uint8_t *body, size_t length) {
    const bf_board *board = updater->board;
    if (command == BF_DESCRIBE) {
        if (length) return BF_REFUSED_MALFORMED;
        updater->undescribed = updater->description_bytes;
        return BF_ACCEPTED;
    }
    bf_job *job = command < BF_SET    ? board->take_models
                  : command == BF_SET ? board->take_settings
                                      : board->take_samples;
    return job && command <= BF_RESEND ? job(updater, command, body, length) : (unsigned)BF_REFUSED_UNSUPPORTED;
}

void bf_update_receive(bf_updater *updater, const uint8_t *downlink, size_t length) {
    if (updater->changed || length < BF_DOWNLINK_HEADER_BYTES || downlink[0] >> 7) return;
    updater->peeked = updater->part = 0;
    if ((downlink[1] | (unsigned)downlink[2] << 8) != updater->state.generation) return;
    bf_report_soon(updater);
    updater->state.refusal = BF_ACCEPTED; /* a job may save the state too */
    unsigned command = downlink[0] - (unsigned)BF_DOWNLINK_VERSION_1;
    length -= BF_DOWNLINK_HEADER_BYTES;
    updater->state.refusal = (uint8_t)obey(updater, command, downlink + BF_DOWNLINK_HEADER_BYTES, length);
    bf_save(updater);
}
