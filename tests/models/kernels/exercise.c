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
static char *weights(Format format, idx count) {
    if (format == FLOAT32) return (char *)floats(count, 1);
    uint16_t *bits = malloc(count * sizeof *bits);
    for (idx i = 0; i < count; i++)
        bits[i] = format == FLOAT16    ? (next() & 0x8fff) | 0x3000
                  : format == BFLOAT16 ? (next() & 0x81ff) | 0x3e00
                                       : next();
    return (char *)bits;
}

static void show(const float *values, idx count) { fwrite(values, sizeof *values, count, stdout); }

static void run_linear(idx rows, Format format, Epilogue epilogue) {
    const idx inputs = 1 + next() % 140, outputs = 1 + next() % 50;
    const idx columns = ceil_div(outputs, HALF) * PANEL, groups = ceil_div(inputs, GROUP);
    Linear op = {floats(rows * outputs, 1), floats(rows * inputs, 1), rows, inputs, outputs,
                 {floats(inputs, 0.3f), 1e-5f}, format, weights(format, columns * groups * GROUP),
                 floats(columns * groups, 0.01f), floats(columns, 1), epilogue};
    if (!ISA.linear(&op, THREADS)) abort();
    show(op.out, rows * outputs);
    ISA.log_sum_exp(op.out, op.x, rows, inputs, THREADS);
    show(op.out, rows);
}

static void run_attention(idx rows, idx dim, idx window, bool beams) {
    const idx heads = 6, kv_heads = 2, trunk = 60, plane = kv_heads * SLOTS * dim;
    float *kv = floats(2 * plane, 1);
    Token tokens[rows];
    int32_t tails[rows][DEPTH];
    for (idx row = 0; row < rows; row++) {
        for (idx at = 0; at < DEPTH; at++) tails[row][at] = trunk + 2 * at + next() % 2;
        tails[row][DEPTH - 1] = SLOTS - 1 - row;
        tokens[row] = (Token){kv, kv + plane, SLOTS, beams ? trunk : trunk + row,
                              beams ? DEPTH : 0, tails[row]};
    }
    Norm norm = {floats(dim, 1), 1e-6f};
    Attention op = {floats(rows * heads * dim, 1), floats(rows * (heads + 2 * kv_heads) * dim, 1),
                    tokens, rows, heads, kv_heads, dim, floats(rows * dim, 1), floats(rows * dim, 1),
                    norm, norm, 1, window};
    if (!ISA.attend(&op, THREADS)) abort();
    show(op.out, rows * heads * dim);
}

int main(void) {
    for (idx rows = 1; rows <= 14; rows++) {
        for (Format format = FLOAT32; format <= INT8; format++)
            for (Epilogue epilogue = STORE; epilogue <= GATE_GELU; epilogue++)
                run_linear(rows, format, epilogue);
        for (int variant = 0; variant < 8; variant++)
            run_attention(rows, variant & 1 ? 64 : 10, variant & 2 ? 9 : 0, variant & 4);
    }
    return 0;
}
