/* The two slots: writing a transfer into one, checking what one holds, and the commands that choose between them. */
#include "bf_jobs.h"

#define BF_LENGTH_BYTES 3
#define BF_RATE_TOLERANCE ((uint32_t)BF_POW2(17)) /* in steps of a float, which makes 0.8% to 1.6% */

static unsigned take_bytes(bf_updater *updater, int is_start, const uint8_t *body, size_t count) {
    const bf_board *board = updater->board;
    bf_state *state = &updater->state;
    uint32_t at = (uint32_t)BF_UNIT_BYTES * state->units, length = state->length;
    if (is_start) count -= BF_LENGTH_BYTES;
    BF_OPAQUE(count);
    if (count % BF_UNIT_BYTES) return BF_REFUSED_MALFORMED;
    if (is_start && state->phase != BF_TRIAL) {
        at = 0;
        length = body[0] | (uint32_t)body[1] << 8 | (uint32_t)body[2] << 16;
        body += BF_LENGTH_BYTES;
    } else if (state->phase != BF_RECEIVING) {
        return BF_REFUSED_OUT_OF_TURN;
    }
    if (length > board->limits.slot_bytes) return BF_REFUSED_SLOT;
    if (at + count >= length + BF_UNIT_BYTES) return BF_REFUSED_MALFORMED;
    /* If the power fails among the writes, the transfer resumes at the start of this page, and so erases it again. */
    state->phase = BF_RECEIVING;
    state->length = length;
    state->units = (uint16_t)((at & (0 - board->flash.page_bytes)) / BF_UNIT_BYTES);
    state->spare = state->current == BF_FIRST_SLOT ? BF_SECOND_SLOT : BF_FIRST_SLOT;
    state->spare_crc = state->boots = 0;
    if (!bf_save(updater) || !bf_write(board, BF_SLOT_OFFSET(board, state->spare) + at, body, count)) {
        return BF_REFUSED_FLASH;
    }
    state->units = (uint16_t)((at += (uint32_t)count) / BF_UNIT_BYTES);
    if (at < state->length) updater->part = BF_REPORT_PARTS - 1; /* no other part has changed */
    else bf_swap(updater, BF_TRIAL);
    return BF_ACCEPTED;
}

unsigned bf_take_models(bf_updater *updater, unsigned command, const uint8_t *body, size_t length) {
    bf_state *state = &updater->state;
    if (command < BF_CONFIRM) return take_bytes(updater, command == BF_START, body, length);
    if (length) return BF_REFUSED_MALFORMED;
    if (command == BF_REVERT) {
        if (state->phase != BF_IDLE || !state->spare_crc) return BF_REFUSED_OUT_OF_TURN;
        bf_swap(updater, BF_IDLE);
    } else if (state->phase != BF_TRIAL) {
        if (command == BF_CONFIRM) return BF_REFUSED_OUT_OF_TURN;
    } else if (command == BF_CANCEL) {
        bf_roll_back(updater);
    }
    state->phase = BF_IDLE;
    return BF_ACCEPTED;
}

unsigned bf_load_slot(bf_updater *updater) {
    const bf_board *board = updater->board;
    const bf_model *linked = board->firmware->model;
    bf_model *model = &board->loaded->model;
    const uint8_t *slot = board->flash.bytes + BF_SLOT_OFFSET(board, updater->state.current);
    bf_status status = bf_load(board->loaded, slot, (size_t)board->limits.slot_bytes);
    if (status == BF_ERROR_VERSION) return BF_REFUSED_VERSION;
    if (status || (board->limits.traits & BF_NEEDS_CLASSIFIER && !model->n_classes)) return BF_REFUSED_IMAGE;
    if (model->channels != linked->channels) return BF_REFUSED_CHANNELS;
    if (model->rate && linked->rate && model->rate - linked->rate + BF_RATE_TOLERANCE > 2 * BF_RATE_TOLERANCE) {
        return BF_REFUSED_RATE;
    }
    updater->signature = bf_read_short_table(model, linked->sensors, board->sensors, slot + board->limits.slot_bytes);
    if (!updater->signature) return BF_REFUSED_IMAGE;
    if (board->firmware->map) board->firmware->map(model);
    return BF_ACCEPTED;
}

unsigned bf_load_signed_slot(bf_updater *updater) {
    const bf_board *board = updater->board;
    unsigned refusal = bf_load_slot(updater);
    if (refusal || updater->state.phase != BF_TRIAL) return refusal;
    const bf_model *model = &board->loaded->model;
    const uint8_t *signature = updater->signature, *end = model->image + updater->state.length;
    if (signature > end) return BF_REFUSED_SIGNATURE;
    int verdict = board->verify(board->flash.context, model->image, (size_t)model->image_bytes, signature,
                                (size_t)(end - signature));
    return verdict == 1 ? BF_ACCEPTED : BF_REFUSED_SIGNATURE;
}
