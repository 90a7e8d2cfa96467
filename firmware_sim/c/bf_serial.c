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
