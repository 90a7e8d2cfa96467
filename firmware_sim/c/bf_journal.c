/* Keeps the state through a power cut, as records in the first two pages of the flash. The latest generation counts.
 *
 * A cut may have left any cell half written, so the first record after a boot goes to the other page, which is erased
 * for it. The page that holds the latest record is never erased.
 */
#include "bf_jobs.h"

int bf_write(const bf_flash *flash, uint32_t offset, const uint8_t *bytes, size_t length) {
    for (const uint8_t *end = bytes + length; bytes != end; bytes += BF_UNIT_BYTES, offset += BF_UNIT_BYTES) {
        uint32_t words[2];
        bf_copy(words, bytes, BF_UNIT_BYTES);
        if (!(offset & (flash->page_bytes - 1)) && flash->erase(flash->context, offset)) return 0;
        if (flash->write(flash->context, offset, words)) return 0;
    }
    return 1;
}

/* The place after a record's, which is the start of the other page if this one is full. */
static uint32_t next_record(uint32_t at, uint32_t page_bytes, int in_same_page) {
    in_same_page &= (at & (page_bytes - 1)) + 2 * sizeof(bf_state) <= page_bytes;
    return in_same_page ? at + (uint32_t)sizeof(bf_state) : ~at & page_bytes;
}

void bf_recall(bf_updater *updater) {
    const bf_flash *flash = updater->board->flash;
    uint32_t at = 0;
    int found = 0;
    do {
        const uint8_t *record = flash->bytes + at;
        uint32_t ahead = bf_bits(record + offsetof(bf_state, generation), 0) - updater->state.generation;
        if (bf_crc_matches(record, sizeof(bf_state)) && !(found && ahead & 0x8000)) {
            bf_copy(&updater->state, record, sizeof(bf_state));
            updater->record_at = at;
            found = 1;
        }
    } while ((at = next_record(at, flash->page_bytes, 1)) != 0);
}

int bf_save(bf_updater *updater) {
    const bf_flash *flash = updater->board->flash;
    bf_state *state = &updater->state;
    const uint8_t *record = (const uint8_t *)state;
    uint32_t at = next_record(updater->record_at, flash->page_bytes, updater->clean);
    state->generation++;
    state->crc = bf_flash_crc(0, record, record + offsetof(bf_state, crc));
    int saved = bf_write(flash, at, record, sizeof *state) && bf_crc_matches(flash->bytes + at, sizeof *state);
    if (saved) updater->record_at = at;
    else state->refusal = BF_REFUSED_FLASH;
    return updater->clean = saved;
}
