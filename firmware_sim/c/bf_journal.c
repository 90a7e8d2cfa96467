/* Keeps the state through a power cut, as records in the first two pages of the flash. The latest generation counts.
 *
 * A cut may have left any cell half written, so the first record after a boot goes to the other page, which is erased
 * for it. The page that holds the latest record is never erased.
 */
#include "bf_jobs.h"

int bf_write(const bf_board *board, uint32_t offset, const uint8_t *bytes, size_t length) {
    const bf_flash *flash = &board->flash;
    for (; length; length -= BF_UNIT_BYTES, bytes += BF_UNIT_BYTES, offset += BF_UNIT_BYTES) {
        uint32_t words[2];
        BF_OPAQUE(length); /* or GCC keeps more counters than there are registers */
        BF_OPAQUE(offset);
        bf_copy(words, bytes, BF_UNIT_BYTES);
        if (!(offset & (flash->page_bytes - 1)) && flash->erase(flash->context, offset)) break;
        if (flash->write(flash->context, offset, words)) break;
    }
    return !length;
}

/* The place after a record's, which is the start of the other page if this one is full or may not be clean. */
static BF_NOINLINE uint32_t next_record(const bf_updater *updater, uint32_t at, int is_clean) {
    uint32_t page_bytes = updater->board->flash.page_bytes;
    if (is_clean && !((at ^ (at + 2 * sizeof(bf_state) - 1)) & page_bytes)) return at + (uint32_t)sizeof(bf_state);
    return ~at & page_bytes;
}

void bf_recall(bf_updater *updater) {
    uint32_t at = 0, is_older = 0; /* the bit that says so in a difference of generations, once there is a record */
    do {
        const uint8_t *record = updater->board->flash.bytes + at, *generation = record + offsetof(bf_state, generation);
        if (bf_crc_matches(record, sizeof(bf_state)) &&
            !((bf_bits(generation, 0) - updater->state.generation) & is_older)) {
            updater->record_at = at;
            bf_copy(&updater->state, record, sizeof(bf_state));
            is_older = 0x8000;
        }
    } while ((at = next_record(updater, at, 1)) != 0);
}

int bf_save(bf_updater *updater) {
    bf_state *state = &updater->state;
    const uint8_t *record = (const uint8_t *)state;
    uint32_t at = next_record(updater, updater->record_at, updater->clean);
    state->generation++;
    state->crc = bf_flash_crc(0, record, record + offsetof(bf_state, crc));
    int saved = bf_write(updater->board, at, record, sizeof *state);
    if (saved) saved = bf_crc_matches(updater->board->flash.bytes + at, sizeof *state);
    if (saved) updater->record_at = at;
    else state->refusal = BF_REFUSED_FLASH;
    return updater->clean = saved;
}
