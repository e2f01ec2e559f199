/* Runs every kernel of the instruction set ISA on seeded inputs, and writes the floats to stdout.
 * It needs no Python, so it can run under an emulator. */
#include <stdio.h>
#include <stdlib.h>

#include "kernels.h"

enum { THREADS = 3, SLOTS = 90, DEPTH = 4 };

static uint32_t next(void) {
    static uint64_t state = 1;
    state = state * 6364136223846793005u + 1442695040888963407u;
    return state >> 33;
}

static float *floats(idx count, float size) {
    float *values = malloc(count * sizeof *values);
    for (idx i = 0; i < count; i++) values[i] = ((int)(next() % 2001) - 1000) / 1000.f * size;
    return values;
}

/* Random signs and mantissas, with exponents that keep the values near one. */
static uint16_t *halves(Storage storage, idx count) {
    uint16_t *bits = malloc(count * sizeof *bits);
    for (idx i = 0; i < count; i++)
        bits[i] = storage == FLOAT16    ? (next() & 0x8fff) | 0x3000
                  : storage == BFLOAT16 ? (next() & 0x81ff) | 0x3e00
                                        : next();
    return bits;
}

/* Any bytes will do for the weights of the two quantised storages, but not for their scales. */
static Matrix random_matrix(Storage storage, Coding coding, idx outputs, idx inputs) {
    Matrix m = {storage, coding, outputs, NULL, floats(outputs, 1)};
    Packing p = {.matrix = m, .inputs = inputs};
    p.row_bytes = storage == INT8     ? round_up(inputs, INT8_GROUP)
                  : storage == BLOCKS ? inputs
                                      : column_bytes(&m, inputs);
    const idx count = outputs * p.row_bytes;
    p.values = storage == FLOAT32 ? (char *)floats(count, 1) : (char *)halves(storage, count);
    for (int kind = 0; kind < 2; kind++) {
        uint16_t *small = halves(FLOAT16, count);
        for (idx i = 0; i < count; i++) small[i] -= coding.multipliers ? 0x3000 : 0x1800;
        p.scales[kind] = storage == INT8 ? (char *)floats(count, 0.01f) : (char *)small;
        if (coding.codebook == FP4_CODES)
            for (idx i = 0; i < count; i++) ((uint8_t *)small)[i] = 122 + next() % 3;
        p.multipliers[kind] = (char *)halves(INT8, count);
    }
    p.planes[0] = (BitPlane){0, low_bits(coding.bits), 8};
    p.planes[1] = (BitPlane){0, coding.bits - low_bits(coding.bits), 4};
    m.panels = p.panels = malloc(round_up(outputs, ISA.panel) * column_bytes(&m, inputs));
    ISA.pack(&p);
    return m;
}

static void show(const float *values, idx count) { fwrite(values, sizeof *values, count, stdout); }

static void run_linear(idx rows, Storage storage, Coding coding, Epilogue epilogue) {
    const idx inputs = storage == BLOCKS ? coding.block * (1 + next() % 3) : 1 + next() % 140;
    const idx outputs = 1 + next() % 50;
    /* No norm before 8-bit inputs: one that is rounded the other way would show. */
    Linear op = {floats(rows * outputs, 1), floats(rows * inputs, 1), rows, inputs, outputs,
                 {storage == BLOCKS ? NULL : floats(inputs, 0.3f), 1e-5f}, {{0}},
                 epilogue >= GATE_SILU ? 2 : 1, epilogue, 0.5f, 1.7f, 2};
    for (int i = 0; i < op.part_count; i++)
        op.parts[i] = random_matrix(storage, coding, outputs, inputs);
    if (!ISA.linear(&op, THREADS)) abort();
    show(op.out, rows * outputs);
    ISA.log_sum_exp(&(Rowwise){op.out, (float *)op.x, rows, inputs, .scale = rows % 2}, THREADS);
    show(op.out, rows);
    float *row = floats(inputs, 1);
    ISA.embed(row, op.parts, inputs, outputs - 1);
    show(row, inputs);
}

/* A stack of whole panels lies like one tall matrix. */
static void run_experts(idx rows) {
    const idx experts = 5, width = 64, inner = 32;
    const Linear up = {NULL, floats(rows * width, 1), rows, width, inner, {0}, {{0}}, 2,
                       GATE_CLAMPED, 1, 1.7f, 2};
    const Matrix down = random_matrix(FLOAT16, (Coding){0}, experts * width, inner);
    Mixture op = {floats(rows * width, 1), up, down, experts, 2, floats(rows * experts, 2),
                  floats(experts, 1), rows % 2, rows % 3, 0.2f};
    const Coding mxfp4 = {4, 0, 32, 0, 0, FP4_CODES};
    op.up.parts[0] = random_matrix(BLOCKS, mxfp4, experts * inner, width);
    op.up.parts[1] = random_matrix(INT8, (Coding){0}, experts * inner, width);
    op.up.parts[0].outputs = op.up.parts[1].outputs = inner, op.down.outputs = width;
    if (!ISA.mix_experts(&op, THREADS)) abort();
    show(op.out, rows * width);
}

static void run_recurrences(idx rows) {
    const idx heads = 2, key_dim = 6, value_dim = 21, values = heads * value_dim, taps = 4;
    const idx channels = 2 * key_dim + values, width = channels + values + 2 * heads;
    const idx cells = key_dim * values;
    const Stretch inputs = {0, rows, floats(3 * channels, 1), floats(3 * channels, 1),
                            0, NULL, NULL};
    const Stretch memory = {0, rows, floats(cells, 1), floats(cells, 1),
                            2, floats(heads * 2 * (key_dim + value_dim + 1), 1), NULL};
    const Convolution conv = {floats(rows * channels, 1), floats(rows * width, 2), rows, width,
                              channels, taps, floats(taps * channels, 1), NULL, &inputs, 1};
    const DeltaRule op = {floats(rows * values, 1), conv.out, conv.x + channels, rows, width, heads,
                          1, key_dim, value_dim, false, floats(heads, 1), (float[]){0.1f, 2},
                          {floats(value_dim, 1), 1e-6f}, &memory, 1};
    ISA.convolve(&conv, THREADS);
    if (!ISA.delta_rule(&op, THREADS)) abort();
    show(op.out, rows * values);
    show(memory.after, cells);
}

static Segment random_segment(Storage storage, idx plane, idx start, idx count) {
    char *kv = storage == FLOAT16 ? (char *)halves(FLOAT16, 2 * plane) : (char *)floats(2 * plane, 1);
    return (Segment){kv, SLOTS, start, count};
}

static void run_attention(idx rows, idx dim, idx window, bool beams, Storage storage) {
    const idx heads = 6, kv_heads = 2, trunk = 60, plane = kv_heads * SLOTS * dim;
    Segment segments[2];
    for (int i = 0; i < 2; i++) segments[i] = random_segment(storage, plane, 40 * i, 40);
    Token tokens[rows];
    int32_t tails[rows][DEPTH];
    for (idx row = 0; row < rows; row++) {
        for (idx at = 0; at < DEPTH; at++) tails[row][at] = trunk + 2 * at + next() % 2;
        tails[row][DEPTH - 1] = SLOTS - 1 - row;
        tokens[row] = (Token){segments, segments + 1, beams ? trunk : trunk + row,
                              beams ? DEPTH : 0, tails[row]};
    }
    /* Likewise no norm before 16-bit keys. */
    Norm norm = {storage == FLOAT16 ? NULL : floats(dim, 1), 1e-6f};
    Attention op = {floats(rows * heads * dim, 1), floats(rows * (heads + 2 * kv_heads) * dim, 1),
                    tokens, rows, heads, kv_heads, dim, kv_heads, dim / (1 + rows % 2), true,
                    storage, dim / 2, floats(rows * dim, 1), floats(rows * dim, 1),
                    norm, norm, norm, floats(heads, 2), 1, 0.1f, 30, window};
    if (!ISA.attend(&op, THREADS)) abort();
    show(op.out, rows * heads * dim);
}

int main(void) {
    const Coding codings[] = {{2, 0, 256, 1, 1, 0}, {3, 4, 256, 0, 1, 0},  {4, 8, 32, 0, 0, 0},
                              {4, 0, 256, 1, 1, 0}, {4, 0, 32, 0, 0, 1},   {5, 0, 32, 1, 0, 0},
                              {6, 32, 256, 0, 1, 0}, {8, 0, 32, 0, 0, 0},   {4, 0, 32, 0, 0, 2}};
    for (idx rows = 1; rows <= 18; rows += rows < 9 ? 1 : 3) {
        for (Epilogue epilogue = STORE; epilogue <= GATE_GELU; epilogue++) {
            for (Storage storage = FLOAT32; storage <= INT8; storage++)
                run_linear(rows, storage, (Coding){0}, epilogue);
            for (size_t i = 0; i < sizeof codings / sizeof *codings; i++)
                run_linear(rows, BLOCKS, codings[i], epilogue);
        }
        run_experts(rows);
        run_recurrences(rows);
        for (int variant = 0; variant < 16; variant++)
            run_attention(rows, variant & 1 ? 64 : 10, variant & 2 ? 9 : 0, variant & 4,
                          variant & 8 ? FLOAT16 : FLOAT32);
    }
    return 0;
}
