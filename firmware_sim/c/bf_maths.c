/* Access to bit-packed arrays, which are read in place one byte at a time, and arithmetic that the stages share. */
#include "bf_internal.h"

uint32_t bf_bits(const uint8_t *bytes, uint32_t bit_offset) {
    const uint8_t *byte = bytes + (bit_offset >> 3);
    uint32_t word = BF_FLASH_BYTE(byte) | (uint32_t)BF_FLASH_BYTE(byte + 1) << 8 |
                    (uint32_t)BF_FLASH_BYTE(byte + 2) << 16 | (uint32_t)BF_FLASH_BYTE(byte + 3) << 24;
    return word >> (bit_offset & 7);
}

static BF_NOINLINE int32_t long_at(const bf_array *array, uint32_t index) {
    uint32_t bit_offset = index * array->width, value = bf_bits(array->bytes, bit_offset);
    if (array->width > BF_READ_BITS) value |= bf_bits(array->bytes + 1, bit_offset) << 8;
    return (int32_t)((value & ~(UINT32_MAX << array->width)) + (uint32_t)array->base);
}

int32_t bf_at(const bf_array *array, uint32_t index) {
    return array->width > 17 ? long_at(array, index) : bf_short_at(array, index, 3);
}

/* The stores are volatile so that the compiler does not replace the loop with the library's memcpy. */
void bf_copy(void *to, const void *from, size_t bytes) {
    while (bytes--) ((volatile uint8_t *)to)[bytes] = ((const uint8_t *)from)[bytes];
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

/* The index of the largest score. The lowest index wins a tie. */
unsigned bf_argmax(const int32_t *scores, unsigned count) {
    unsigned best = 0;
    for (unsigned i = 1; i < count; i++) {
        if (scores[i] > scores[best]) best = i;
    }
    return best;
}
