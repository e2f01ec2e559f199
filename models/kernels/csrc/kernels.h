/* What the kernels are given. Shapes are checked in module.c; the kernels trust them.
 *
 * Every sum runs in one fixed order, whatever the number of rows, the threads, or where in the
 * cache a token lies. So a row's result never depends on its neighbours or on what was reused. */
#ifndef BEAMCHAT_KERNELS_H
#define BEAMCHAT_KERNELS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A matrix is stored as panels of 16 output columns, so that a product reads memory straight
 * through: [panels, inputs, 16]. In a gated matrix a panel is 8 gates, then their 8 values. */
#define PANEL 16
#define HALF 8
/* int8 weights have one scale for each column and run of this many inputs. */
#define GROUP 64

typedef ptrdiff_t idx;

typedef enum { FLOAT32, FLOAT16, BFLOAT16, INT8 } Format;
typedef enum { STORE, ACCUMULATE, GATE_SILU, GATE_GELU } Epilogue;

typedef struct {
    const float *weight; /* NULL for no norm */
    float eps;
} Norm;

typedef struct {
    float *out;     /* [rows, outputs] */
    const float *x; /* [rows, inputs] */
    idx rows, inputs, outputs;
    Norm norm; /* applied to x first */
    Format format;
    const char *panels;
    const float *scales; /* [panels, groups, 16], for int8 */
    const float *bias;   /* [panels, 16], or NULL */
    Epilogue epilogue;
} Linear;

/* One new token. It sees the first `trunk` slots of its cache, then the slots of its tail.
 * The last slot that it sees is its own. */
typedef struct {
    float *keys, *values; /* this layer's: [kv_heads, slots, head_dim] */
    idx slots;
    idx trunk, depth;
    const int32_t *tail; /* [depth] */
} Token;

typedef struct {
    float *out; /* [rows, heads, head_dim] */
    float *qkv; /* [rows, heads + 2 * kv_heads, head_dim]; normed and rotated in place */
    const Token *tokens;
    idx rows, heads, kv_heads, head_dim;
    const float *cos, *sin; /* [rows, head_dim / 2] */
    Norm query_norm, key_norm;
    float scale;
    idx window; /* how many positions a token sees, its own included; 0 for all */
} Attention;

/* The kernels, built for one instruction set. Those that return false ran out of memory. */
typedef struct {
    const char *name;
    bool (*usable)(void);
    bool (*linear)(const Linear *, int threads);
    bool (*attend)(const Attention *, int threads);
    void (*norm)(float *out, const float *x, idx rows, idx width, Norm, int threads);
    void (*log_sum_exp)(float *out, const float *x, idx rows, idx width, int threads);
} InstructionSet;

extern const InstructionSet isa_avx2, isa_neon, isa_portable;

/* Rows of weights, to be laid out as panels. */
typedef struct {
    char *panels;
    const char *first, *second; /* [outputs, inputs]; `second` holds a gated matrix's values */
    idx outputs, inputs, item_size;
    bool interleave; /* bfloat16: columns j and j + 8 share a 32-bit word */
} Packing;

void pack(const Packing *, idx panels, int threads);

static inline idx ceil_div(idx a, idx b) { return (a + b - 1) / b; }
static inline idx least(idx a, idx b) { return a < b ? a : b; }
static inline idx most(idx a, idx b) { return a > b ? a : b; }

#endif
