/* What the kernels are given. Shapes are checked in module.c; the kernels trust them.
 *
 * Every sum runs in one fixed order, whatever the number of rows, the threads, or where in the
 * cache a token lies. So a row's result never depends on its neighbours or on what was reused. */
#ifndef BEAMCHAT_KERNELS_H
#define BEAMCHAT_KERNELS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define MAX_PARTS 4    /* matrices that share one input */
#define MAX_SEGMENTS 8 /* of a cache, its own buffer included */
#define MAX_BLOCK 256  /* weights */
#define INT8_GROUP 64  /* int8 weights have a scale for each column and this many inputs */
#define CHUNK 32       /* inputs whose codes are packed together, and that are quantised together */

typedef ptrdiff_t idx;

static inline idx ceil_div(idx a, idx b) { return (a + b - 1) / b; }
static inline idx round_up(idx a, idx b) { return ceil_div(a, b) * b; }
static inline idx least(idx a, idx b) { return a < b ? a : b; }
static inline idx most(idx a, idx b) { return a > b ? a : b; }

typedef enum { FLOAT32, FLOAT16, BFLOAT16, INT8, BLOCKS } Storage;
typedef enum { STORE, ACCUMULATE, GATE_SILU, GATE_GELU } Epilogue;

/* A block format of formats.py, as far as a product needs to know it. */
typedef struct {
    int bits, zero;
    int block;                /* weights that share a scale */
    int offsets, multipliers; /* whether it has them */
    int codebook;             /* whether the codes are IQ4's */
} Coding;

/* A code's bits lie in two planes, whose widths divide a byte. The high one may be empty. */
static inline int low_bits(int bits) { return bits == 8 ? 8 : bits >= 4 ? 4 : 2; }

/* How many weights share a multiplier. */
static inline int group_of(int bits) { return bits == 2 || bits == 3 || bits == 6 ? 16 : 32; }

/* Weights lie in panels of output columns, as wide as the instruction set likes them, so that a
 * product reads memory straight through. With P columns, a panel is:
 *
 *   floats  [inputs][P]. In bfloat16, columns j and j + P/2 share a 32-bit word.
 *   INT8    for each group: P float scales, then [INT8_GROUP / 2][P] pairs of weights.
 *   BLOCKS  for each block: P float16 scales, and P offsets if there are any. Then for each chunk:
 *           each group's P int8 multipliers for the scale, and P for the offset, if there are any;
 *           and [bits][P] words. A word's four bytes belong to a quad of consecutive inputs, and
 *           each byte holds one bit plane of as many quads as fit, lowest bits first. */
typedef struct {
    Storage storage;
    Coding coding;
    idx outputs;
    const char *panels;
    const float *bias; /* [outputs], or NULL */
} Matrix;

/* A panel has this many bytes for each of its columns. */
static inline idx column_bytes(const Matrix *m, idx inputs) {
    const Coding c = m->coding;
    switch (m->storage) {
    case FLOAT32: return inputs * 4;
    case INT8: return ceil_div(inputs, INT8_GROUP) * (4 + INT8_GROUP);
    case BLOCKS: {
        const idx of_scales = inputs / c.block * 2 + c.multipliers * inputs / group_of(c.bits);
        return inputs * c.bits / 8 + (1 + c.offsets) * of_scales;
    }
    default: return inputs * 2;
    }
}

typedef struct {
    const float *weight; /* NULL for no norm */
    float eps;
} Norm;

typedef struct {
    float *out;     /* [rows, outputs] */
    const float *x; /* [rows, inputs] */
    idx rows, inputs, outputs;
    Norm norm;               /* applied to x first */
    Matrix parts[MAX_PARTS]; /* their outputs lie side by side; or they are gates and values */
    int part_count;
    Epilogue epilogue;
} Linear;

/* One layer of a buffer whose first slots hold consecutive positions. */
typedef struct {
    char *keys, *values; /* [kv_heads, slots, head_dim] */
    idx slots;
    idx start, count; /* the position in slot 0, and how many slots are shared */
} Segment;

/* One new token. It sees the shared segments, the first `trunk` slots of its own buffer, and then
 * the slots of its tail there. The last slot that it sees is its own. */
typedef struct {
    const Segment *shared, *own; /* `own` follows the shared ones in one array */
    idx trunk, depth;
    const int32_t *tail; /* [depth] */
} Token;

typedef struct {
    float *out; /* [rows, heads, head_dim] */
    float *qkv; /* [rows, heads + 2 * kv_heads, head_dim]; normed and rotated in place */
    const Token *tokens;
    idx rows, heads, kv_heads, head_dim;
    Storage storage;        /* of keys and values: FLOAT32 or FLOAT16 */
    idx pairs;              /* of a head's first dimensions, which are rotated */
    const float *cos, *sin; /* [rows, pairs] */
    Norm query_norm, key_norm;
    float scale;
    idx window; /* how many positions a token sees, its own included; 0 for all */
} Attention;

typedef struct {
    int start, bits, run; /* as in formats.py */
} BitPlane;

/* A checkpoint's rows of weights, to be laid out as the panels of `matrix`. */
typedef struct {
    Matrix matrix;
    char *panels;
    idx inputs;
    const char *values; /* [outputs, row_bytes] */
    idx row_bytes;
    const char *scales[2];      /* for scale and offset: [outputs, blocks], or int8's groups */
    const char *multipliers[2]; /* likewise: [outputs, groups] */
    BitPlane planes[2];         /* of `values`, for BLOCKS */
} Packing;

/* The kernels, built for one instruction set. Those that return false ran out of memory. */
typedef struct {
    const char *name;
    bool (*usable)(void);
    int panel;
    void (*pack)(const Packing *, int threads);
    bool (*linear)(const Linear *, int threads);
    void (*embed)(float *out, const Matrix *, idx inputs, idx column);
    bool (*attend)(const Attention *, int threads);
    void (*norm)(float *out, const float *x, idx rows, idx width, Norm, int threads);
    void (*log_sum_exp)(float *out, const float *x, idx rows, idx width, int threads);
} InstructionSet;

extern const InstructionSet isa_avx512, isa_avx2, isa_dotprod, isa_neon, isa_portable;

#endif
