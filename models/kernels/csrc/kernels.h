/* What the kernels are given. Shapes are checked in bindings/; the kernels trust them.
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
typedef enum { STORE, ACCUMULATE, GATE_SILU, GATE_GELU, GATE_SIGMOID, GATE_CLAMPED } Epilogue;
enum { EVENLY_SPACED, IQ4_CODES, FP4_CODES };

/* A block format of formats.py, as far as a product needs to know it. */
typedef struct {
    int bits, zero;
    int block;                /* weights that share a scale */
    int offsets, multipliers; /* whether it has them */
    int codebook;             /* one of those three */
} Coding;

/* FP4's scale is the exponent of a power of two, and any other is a float16. */
static inline int scale_bytes(int codebook) { return codebook == FP4_CODES ? 1 : 2; }

/* A code's bits lie in two planes, whose widths divide a byte. The high one may be empty. */
static inline int low_bits(int bits) { return bits == 8 ? 8 : bits >= 4 ? 4 : 2; }

/* How many weights share a multiplier. */
static inline int group_of(int bits) { return bits == 2 || bits == 3 || bits == 6 ? 16 : 32; }

/* Weights lie in panels of output columns, as wide as the instruction set likes them, so that a
 * product reads memory straight through. With P columns, a panel is:
 *
 *   floats  [inputs][P]. In bfloat16, columns j and j + P/2 share a 32-bit word.
 *   INT8    for each group: P float scales, then [INT8_GROUP / 2][P] pairs of weights.
 *   BLOCKS  for each block: P scales, and P offsets if there are any. Then for each chunk:
 *           each group's P int8 multipliers for the scale, and P for the offset, if there are any;
 *           and [bits][P] words. A word's four bytes belong to a quad of consecutive inputs, and
 *           each byte holds one bit plane of as many quads as fit, lowest bits first. Six bits,
 *           which most heads have, lie in a way that is quicker to unpack: see blocks.h.
 *
 * A stack has the panels, and the biases, of one expert after another. */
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
        const idx of_scales = inputs / c.block * scale_bytes(c.codebook) +
                              c.multipliers * inputs / group_of(c.bits);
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
    float scale;        /* of what ACCUMULATE adds */
    float slope, limit; /* of GATE_CLAMPED */
} Linear;

/* As Experts in protocol.py. */
typedef struct {
    float *out;  /* [rows, up.inputs]; it may be up.x */
    Linear up;   /* of stacks of gates and of values, with no `out` */
    Matrix down; /* a stack */
    idx experts, chosen;
    const float *scores; /* [rows, experts] */
    const float *scales; /* [experts], or NULL */
    int renormalize, accumulate;
    float scale; /* of what is accumulated */
} Mixture;

/* A buffer, from one of its layers on, whose first slots hold consecutive positions. */
typedef struct {
    char *kv; /* [layers, 2, buffer_heads, slots, strip] */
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
    idx buffer_heads, strip; /* a head is cut into strips, which fill the buffer's heads in turn */
    int stores;              /* or qkv has only the queries */
    Storage storage;        /* of keys and values: FLOAT32 or FLOAT16 */
    idx pairs;              /* of a head's first dimensions, which are rotated */
    const float *cos, *sin; /* [rows, pairs] */
    Norm query_norm, key_norm, value_norm;
    const float *sinks; /* [heads], or NULL */
    float scale, growth; /* of the scale, with the logarithm of the periods before a token */
    idx period;
    idx window; /* how many positions a token sees, its own included; 0 for all */
} Attention;

/* Rows that follow one another in a text, and take a recurrent layer from one state to the next. */
typedef struct {
    idx first, end;
    const float *before; /* perhaps an earlier stretch's `after` */
    float *after;
    /* The delta rule's memory may still lack some tokens' updates, [heads, pending] of them. Each
     * is a change of value_dim, a key and a decay: memory = decay * memory + key x change. */
    idx pending;
    const float *updates;
    float *updates_after; /* those and the stretch's own, in place of an `after` */
} Stretch;

typedef struct {
    float *out;     /* [rows, channels] */
    const float *x; /* [rows, width], which begin with the channels */
    idx rows, width, channels, taps;
    const float *weights, *bias; /* [taps, channels]; [channels], or NULL */
    const Stretch *stretches;    /* of states [taps - 1, channels] */
    idx stretch_count;
} Convolution;

/* As in protocol.py. */
typedef struct {
    float *out;         /* [rows, heads, value_dim] */
    const float *qkv;   /* [rows, 2 * key_heads * key_dim + heads * value_dim] */
    const float *gates; /* each row's [heads, value_dim], then each head's beta, then its step */
    idx rows, gate_stride, heads, key_heads, key_dim, value_dim;
    int tiled;
    const float *step_bias, *rate; /* [heads] */
    Norm norm;
    const Stretch *stretches; /* of states [heads, key_dim, value_dim] */
    idx stretch_count;
} DeltaRule;

/* An operation on each row alone. */
typedef struct {
    float *out, *x; /* [rows, width]; log_sum_exp gives [rows], and caps x in place */
    idx rows, width;
    Norm norm;
    Epilogue epilogue; /* a norm is stored or accumulated; a gate is only its activation */
    float scale;       /* of what is accumulated; the cap, or 0 */
} Rowwise;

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
    void (*pack)(const Packing *);
    bool (*linear)(const Linear *, int threads);
    bool (*mix_experts)(const Mixture *, int threads);
    void (*embed)(float *out, const Matrix *, idx inputs, idx column);
    bool (*attend)(const Attention *, int threads);
    void (*convolve)(const Convolution *, int threads);
    bool (*delta_rule)(const DeltaRule *, int threads);
    void (*map_rows)(const Rowwise *, int threads);
    void (*log_sum_exp)(const Rowwise *, int threads);
} InstructionSet;

extern const InstructionSet isa_avx512, isa_avx2, isa_dotprod, isa_neon, isa_portable;

#endif
