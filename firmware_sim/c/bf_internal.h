/* Declarations that the runtime's files share.
 *
 * A layout is trusted, because either Python or bf_load has checked every count, index and range in its blob. An int
 * may have only 16 bits, so any value that can exceed 32,767 is an int32_t or a uint32_t, or a size_t if it indexes
 * RAM.
 */
#ifndef BF_INTERNAL_H
#define BF_INTERNAL_H

#include "bitfleet.h"

#ifdef __cplusplus
extern "C" {
#endif

#define BF_ASSERT(name, condition) typedef char bf_assert_##name[(condition) ? 1 : -1]
BF_ASSERT(shifts_round_down, (-3 >> 1) == -2);

#define BF_FEATURE_LIMIT 1023
#define BF_NORM_WORDS 3
#define BF_DETECTORS 3 /* of a sensor check */
#define BF_WORD_BITS 32 /* dense weights are summed one word at a time */
#define BF_POW2(exponent) ((int32_t)1 << (exponent))
#define BF_BIT(code, index) ((code)[(index) >> 3] >> ((index)&7) & 1)

/* At -Os, GCC spills an inner loop's registers as readily as any others, unless the loop is a function of its own. It
 * also rewrites a loop's variables into forms that need more registers, unless BF_OPAQUE hides their values. */
#ifdef __GNUC__
#define BF_NOINLINE __attribute__((noinline))
#define BF_INLINE static inline __attribute__((always_inline))
#define BF_OPAQUE(variable) __asm__ volatile("" : "+r"(variable))
#else
#define BF_NOINLINE
#define BF_INLINE static inline
#define BF_OPAQUE(variable) (void)0
#endif

/* A Cortex-M0+ cannot scale an index, so the hottest loops count in bytes. */
#define BF_OFFSET(type, pointer, bytes) ((type *)(void *)((char *)(pointer) + (bytes)))

/* The RAM that is reserved for a bf_device. It is the same on every target, so that a model's RAM is too. */
#define BF_STATE_BYTES 56
BF_ASSERT(the_state_fits, sizeof(bf_device) <= BF_STATE_BYTES);

/* The scores are the start of the scratch memory, which every stage uses in turn. */
#define BF_SCRATCH(device) ((device)->scores)
#define BF_SCRATCH_END(device) (BF_SCRATCH(device) + (size_t)(device)->model->scratch_words)
/* With a codebook, the scratch memory ends with an int16_t for each bit. Only the range coder uses those, so that
 * making a frame disturbs no stage and no score. */
#define BF_CODER_OFFSETS(device) ((int16_t *)BF_SCRATCH_END(device) - (size_t)(device)->model->bits)

/* ---- Bit-packed arrays. A read may run up to four bytes past its array, since at least the CRC follows that. ---- */

#define BF_READ_BITS 25 /* that four bytes hold, from any bit of the first */

/* The BF_READ_BITS bits from an offset, and the rest of their last byte. */
uint32_t bf_bits(const uint8_t *bytes, uint32_t bit_offset);
int32_t bf_at(const bf_array *array, uint32_t index);

/* bf_at for a width of at most 9 if `bytes` is 2, or 17 if it is 3. */
BF_INLINE int32_t bf_short_at(const bf_array *array, uint32_t index, int bytes) {
    uint32_t bit_offset = index * array->width;
    const uint8_t *byte = array->bytes + (bit_offset >> 3);
    uint32_t bits = BF_FLASH_BYTE(byte) | (uint32_t)BF_FLASH_BYTE(byte + 1) << 8;
    if (bytes > 2) bits |= (uint32_t)BF_FLASH_BYTE(byte + 2) << 16;
    return (int32_t)((bits >> (bit_offset & 7) & ~(UINT32_MAX << array->width)) + (uint32_t)array->base);
}

/* BF_READ_BITS values of an array of 0 and 1, from `first` on. */
BF_INLINE uint32_t bf_flags(const bf_array *array, uint32_t first) {
    return array->width && !array->base ? bf_bits(array->bytes, first) : 0 - (uint32_t)array->base;
}

BF_INLINE int32_t bf_clip(int32_t value, int32_t limit) {
    return value > limit ? limit : value < -limit ? -limit : value;
}

/* A code's bits must be set in order, since the first of a byte clears the others. */
BF_INLINE void bf_set_bit(uint8_t *code, unsigned index, unsigned value) {
    uint8_t *byte = code + (index >> 3);
    *byte = (uint8_t)((index & 7 ? *byte : 0) | value << (index & 7));
}

/* The stores are volatile so that the compiler does not replace the loop with the library's memset. */
BF_INLINE void bf_clear(void *start, size_t bytes) {
    while (bytes--) ((volatile uint8_t *)start)[bytes] = 0;
}

void bf_copy(void *to, const void *from, size_t bytes);

#define BF_CRC_RESIDUE 0x2144DF1Cu /* the CRC of any bytes that end with their own CRC */

uint32_t bf_crc(uint32_t crc, unsigned byte);
uint32_t bf_flash_crc(uint32_t crc, const uint8_t *start, const uint8_t *end);
int bf_crc_matches(const uint8_t *image, uint32_t image_bytes);
uint32_t bf_isqrt(uint32_t value);
unsigned bf_argmax(const int32_t *scores, unsigned count);

void bf_measure(bf_device *device);
void bf_write_features(const bf_device *device, uint8_t *bytes);
void bf_score(bf_device *device, const bf_tables *tables);

/* ---- Reading fields. A missing or out-of-range field sets the status, and reads as its lowest valid value. ---- */

struct bf_reader {
    const uint8_t *at, *end;
    const bf_model *model; /* as far as it has been read */
    bf_status status;
    int checking;    /* whether to check the range of every value in an array */
    int has_borders; /* whether a node of borders has been read */
};

void bf_fail(bf_reader *reader, bf_status status);
const uint8_t *bf_take(bf_reader *reader, uint32_t bytes);
uint32_t bf_uint(bf_reader *reader, uint32_t low, uint32_t high); /* a varint */
int32_t bf_sint(bf_reader *reader);                               /* a zigzag-encoded varint */
void bf_read_array(bf_reader *reader, bf_array *array, uint32_t count, int32_t low, int32_t high);
uint32_t bf_sum(const bf_array *array, uint32_t count);
int bf_read_tables(bf_reader *reader, bf_tables *tables, unsigned branches);
unsigned bf_evaluate_tree(bf_reader *reader, bf_device *device);
/* Gives a loaded model the conversions that follow its image, before `end`. Returns where they end, or NULL. */
const uint8_t *bf_read_short_table(bf_model *model, const bf_sensor *linked, bf_sensor *sensors, const uint8_t *end);

/* ---- Writing frames ---- */

/* The bytes of one window in a frame of this kind, before any compression. */
#define BF_BODY_BYTES(model, kind)                                                                                     \
    ((kind) == BF_LABEL ? 1 : (kind) == BF_FEATURES ? 2 * (model)->n_features : (model)->code_bytes)

/* Counts every byte, and stores those that fit. */
typedef struct {
    uint8_t *bytes;
    size_t length, limit;
} bf_writer;

void bf_put(bf_writer *writer, unsigned byte);

/* A queue entry is the window's time, its interval, then its bytes. The interval word is twice the milliseconds since
 * the previous window, or 0 if it came exactly one hop later. Its lowest bit is set if the window saturated. */
enum { BF_TIME, BF_INTERVAL, BF_BODY };

/* The evenly spaced windows that are being packed into one frame. */
struct bf_batch {
    bf_writer writer;
    const bf_sender *sender;
    const uint32_t *first;
    unsigned count;
    uint32_t now_ms; /* on the sender's own clock */
};

void bf_put_header(bf_batch *batch, unsigned kind);

#ifdef __cplusplus
}
#endif
#endif
