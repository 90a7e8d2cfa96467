/* The serial envelope: 0, COBS(length of address, address, frame, CRC), 0. docs/serial.md specifies it. */
#include "bf_internal.h"

#define BF_MAX_ADDRESS_BYTES 64

typedef struct {
    bf_writer writer;
    size_t block; /* the position of the current block's length byte */
    uint32_t crc;
} cobs_encoder;

static void next_block(cobs_encoder *cobs) {
    if (cobs->block < cobs->writer.limit) {
        cobs->writer.bytes[cobs->block] = (uint8_t)(cobs->writer.length - cobs->block);
    }
    cobs->block = cobs->writer.length;
    bf_put(&cobs->writer, 0);
}

static void put_stuffed(cobs_encoder *cobs, uint8_t byte) {
    cobs->crc = bf_crc(cobs->crc, byte);
    if (byte) bf_put(&cobs->writer, byte);
    if (!byte || cobs->writer.length - cobs->block == 255) next_block(cobs);
}

size_t bf_envelope(uint8_t *envelope, size_t limit, const char *address, const uint8_t *frame, size_t frame_bytes) {
    cobs_encoder cobs = {{envelope, 0, limit}, 0, 0};
    size_t length = 0;
    while (length <= BF_MAX_ADDRESS_BYTES && address[length]) length++;
    if (!length || length > BF_MAX_ADDRESS_BYTES || !frame_bytes) return 0;
    bf_put(&cobs.writer, 0);
    bf_put(&cobs.writer, 0);
    cobs.block = 1;
    put_stuffed(&cobs, (uint8_t)length);
    for (size_t i = 0; i < length; i++) put_stuffed(&cobs, (uint8_t)address[i]);
    for (size_t i = 0; i < frame_bytes; i++) put_stuffed(&cobs, frame[i]);
    uint32_t crc = cobs.crc;
    for (unsigned shift = 0; shift < 32; shift += 8) put_stuffed(&cobs, (uint8_t)(crc >> shift));
    next_block(&cobs); /* no block follows, so the zero written for its length is the closing delimiter */
    return cobs.writer.length <= limit ? cobs.writer.length : 0;
}

/* The length of the content of a whole envelope, which is decoded in the buffer; 0 if it is unsound or for another. */
static size_t check(const bf_unwrapper *unwrapper, const uint8_t **content) {
    const uint8_t *bytes = unwrapper->buffer;
    size_t length = unwrapper->length, at = 0;
    uint32_t crc = 0;
    if (unwrapper->left || !length || length > unwrapper->room || length <= (size_t)bytes[0] + 5) return 0;
    for (; at < bytes[0]; at++) {
        if (!unwrapper->address[at] || (uint8_t)unwrapper->address[at] != bytes[1 + at]) return 0;
    }
    for (size_t i = 0; i < length; i++) crc = bf_crc(crc, bytes[i]);
    *content = bytes + 1 + at;
    return unwrapper->address[at] || crc != BF_CRC_RESIDUE ? 0 : length - at - 5;
}

size_t bf_unwrap(bf_unwrapper *unwrapper, uint8_t byte, const uint8_t **content) {
    if (!byte) {
        size_t length = check(unwrapper, content);
        unwrapper->length = unwrapper->left = unwrapper->owes_zero = 0;
        return length;
    }
    int is_data = unwrapper->left != 0; /* otherwise it is a block's length */
    if ((is_data || unwrapper->owes_zero) && unwrapper->length <= unwrapper->room) {
        if (unwrapper->length < unwrapper->room) unwrapper->buffer[unwrapper->length] = is_data ? byte : 0;
        unwrapper->length++;
    }
    if (!is_data) unwrapper->owes_zero = byte != 255;
    unwrapper->left = (uint8_t)((is_data ? unwrapper->left : byte) - 1);
    return 0;
}
