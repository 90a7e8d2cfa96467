/* Access to bit-packed arrays, which are read in place one byte at a time, and arithmetic that the stages share. */
#include "bf_internal.h"

#define BF_CRC_RESIDUE 0x2144DF1Cu /* the CRC of any bytes that end with their own CRC */

int32_t bf_at(const bf_array *array, uint32_t index) {
    unsigned width = array->width;
    uint32_t value = 0;
    if (width) {
        uint32_t bit_offset = index * width;
        const uint8_t *byte = array->bytes + (bit_offset >> 3);
        value = (uint32_t)BF_FLASH_BYTE(byte) >> (bit_offset & 7);
        for (unsigned buffered_bits = 8 - (bit_offset & 7); buffered_bits < width; buffered_bits += 8) {
            value |= (uint32_t)BF_FLASH_BYTE(++byte) << buffered_bits;
        }
        value &= ~(UINT32_MAX << width);
    }
    return (int32_t)(value + (uint32_t)array->base);
}

/* Updates zlib's CRC-32 with one byte. The initial value is 0. */
uint32_t bf_crc(uint32_t crc, unsigned byte) {
    crc = ~crc ^ byte;
    for (unsigned bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? 0xEDB88320u : 0);
    return ~crc;
}

uint32_t bf_flash_crc(uint32_t crc, const uint8_t *start, const uint8_t *end) {
    while (start < end) crc = bf_crc(crc, BF_FLASH_BYTE(start++));
    return crc;
}

int bf_crc_matches(const uint8_t *image, uint32_t image_bytes) {
    return image && bf_flash_crc(0, image, image + image_bytes) == BF_CRC_RESIDUE;
}

/* The square root, rounded down. */
uint32_t bf_isqrt(uint32_t value) {
    uint32_t root = 0;
    for (uint32_t bit = 0x8000; bit; bit >>= 1) {
        if ((root + bit) * (root + bit) <= value) root += bit;
    }
    return root;
}

int16_t bf_clip(int32_t feature) {
    if (feature > BF_FEATURE_LIMIT) feature = BF_FEATURE_LIMIT;
    if (feature < -BF_FEATURE_LIMIT) feature = -BF_FEATURE_LIMIT;
    return (int16_t)feature;
}

/* The index of the largest score. The lowest index wins a tie. */
unsigned bf_argmax(const int32_t *scores, unsigned count) {
    unsigned best = 0;
    for (unsigned i = 1; i < count; i++) {
        if (scores[i] > scores[best]) best = i;
    }
    return best;
}
