/* The two slots: writing a transfer into one, checking what one holds, and the commands that choose between them. */
#include "bf_jobs.h"

#define BF_LENGTH_BYTES 3
#define BF_RATE_TOLERANCE ((uint32_t)BF_POW2(17)) /* in steps of a float, which makes 0.8% to 1.6% */

BF_INLINE unsigned free_slot(const bf_state *state) {
    return state->current == BF_FIRST_SLOT ? BF_SECOND_SLOT : BF_FIRST_SLOT;
}

uint32_t bf_slot_offset(const bf_updater *updater, int is_running) {
    const bf_board *board = updater->board;
    int is_second = (updater->state.current == BF_FIRST_SLOT) != is_running;
    return 2 * board->flash->page_bytes + (is_second ? board->limits.slot_bytes : 0);
}

static unsigned take_bytes(bf_updater *updater, unsigned command, const uint8_t *body, size_t count) {
    const bf_board *board = updater->board;
    bf_state *state = &updater->state;
    uint32_t at = (uint32_t)BF_UNIT_BYTES * state->units, length = state->length;
    if (count % BF_UNIT_BYTES != (command == BF_START ? BF_LENGTH_BYTES : 0)) return BF_REFUSED_MALFORMED;
    if (command == BF_START && state->phase != BF_TRIAL) {
        at = length = 0;
        bf_copy(&length, body, BF_LENGTH_BYTES);
        body += BF_LENGTH_BYTES;
        count -= BF_LENGTH_BYTES;
    } else if (state->phase != BF_RECEIVING) {
        return BF_REFUSED_OUT_OF_TURN;
    }
    if (length > board->limits.slot_bytes) return BF_REFUSED_SLOT;
    if (count >= length + BF_UNIT_BYTES - at) return BF_REFUSED_MALFORMED;
    /* If the power fails among the writes, the transfer resumes at the start of this page, and so erases it again. */
    state->phase = BF_RECEIVING;
    state->length = length;
    state->units = (uint16_t)((at & (0 - board->flash->page_bytes)) / BF_UNIT_BYTES);
    state->spare = BF_NOWHERE;
    state->spare_crc = 0;
    if (!bf_save(updater) || !bf_write(board->flash, bf_slot_offset(updater, 0) + at, body, count)) {
        return BF_REFUSED_FLASH;
    }
    state->units = (uint16_t)((at += (uint32_t)count) / BF_UNIT_BYTES);
    if (at < length) {
        updater->part = BF_REPORT_PARTS - 1; /* no other part has changed */
    } else {
        state->spare = (uint8_t)free_slot(state);
        state->boots = 0;
        bf_swap(updater, BF_TRIAL);
    }
    return BF_ACCEPTED;
}

unsigned bf_take_models(bf_updater *updater, unsigned command, const uint8_t *body, size_t length) {
    bf_state *state = &updater->state;
    if (command < BF_CONFIRM) return take_bytes(updater, command, body, length);
    if (length) return BF_REFUSED_MALFORMED;
    if (command == BF_REVERT) {
        if (state->phase != BF_IDLE || state->spare == BF_NOWHERE) return BF_REFUSED_OUT_OF_TURN;
        bf_swap(updater, BF_IDLE);
    } else if (command == BF_CONFIRM) {
        if (state->phase != BF_TRIAL) return BF_REFUSED_OUT_OF_TURN;
    } else if (state->phase == BF_TRIAL) {
        bf_roll_back(updater);
    }
    state->phase = BF_IDLE;
    return BF_ACCEPTED;
}

unsigned bf_load_slot(bf_updater *updater) {
    const bf_board *board = updater->board;
    const bf_model *linked = board->firmware->model;
    bf_model *model = &board->loaded->model;
    const uint8_t *slot = board->flash->bytes + bf_slot_offset(updater, 1);
    bf_status status = bf_load(board->loaded, slot, (size_t)board->limits.slot_bytes);
    if (status == BF_ERROR_VERSION) return BF_REFUSED_VERSION;
    if (status || (board->limits.traits & BF_NEEDS_CLASSIFIER && !model->classify)) return BF_REFUSED_IMAGE;
    if (model->channels != linked->channels) return BF_REFUSED_CHANNELS;
    if (model->rate && linked->rate && model->rate - linked->rate + BF_RATE_TOLERANCE > 2 * BF_RATE_TOLERANCE) {
        return BF_REFUSED_RATE;
    }
    int on_trial = updater->state.phase == BF_TRIAL;
    const uint8_t *end = slot + (on_trial ? updater->state.length : board->limits.slot_bytes);
    const uint8_t *signature = bf_read_short_table(model, linked->sensors, board->sensors, end);
    if (!signature) return BF_REFUSED_IMAGE;
    if (board->firmware->map) board->firmware->map(model);
    if (on_trial && board->verify &&
        board->verify(board->flash->context, slot, (size_t)model->image_bytes, signature, (size_t)(end - signature)) != 1) {
        return BF_REFUSED_SIGNATURE;
    }
    return BF_ACCEPTED;
}
