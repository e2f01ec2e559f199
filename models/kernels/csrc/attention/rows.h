/* How a key or a value is rotated, stored and read. Compiled for each instruction set. */

INLINE idx kv_row_bytes(const Attention *op) {
    return op->strip * (op->storage == FLOAT16 ? 2 : 4);
}

/* In a buffer, the rows of a layer's strip `index`: of keys (kind 0) or of values (kind 1). */
INLINE char *strip_rows(const Attention *op, const Segment *segment, idx index, int kind) {
    const idx heads = op->buffer_heads, place = (index / heads * 2 + kind) * heads + index % heads;
    return segment->kv + place * segment->slots * kv_row_bytes(op);
}

INLINE float *queries_of(const Attention *op, idx row) {
    return op->qkv + row * (op->heads + (op->stores ? 2 * op->kv_heads : 0)) * op->head_dim;
}

static void rotate(float *head, const float *cos, const float *sin, idx pairs) {
    for (idx k = 0; k < pairs; k++) {
        float a = head[k], b = head[k + pairs];
        head[k] = a * cos[k] - b * sin[k];
        head[k + pairs] = b * cos[k] + a * sin[k];
    }
}

static void store_kv(char *to, const float *from, idx count, Storage storage) {
    if (storage == FLOAT32) memcpy(to, from, count * 4);
    else
        for (idx k = 0; k < count; k += LANES) {
            uint16_t halves[LANES];
            narrow_float16(halves, load_some(from + k, count - k, 0));
            if (count - k >= LANES) memcpy(to + k * 2, halves, sizeof halves);
            else memcpy(to + k * 2, halves, (count - k) * 2);
        }
}

static __attribute__((noinline, cold)) vec widen_first(const char *from, idx count) {
    uint16_t halves[LANES] = {0};
    if (count > 0) memcpy(halves, from, count * 2);
    return widen_float16(halves);
}

/* Dimensions k and on of a key or a value, padded with zeros. */
INLINE vec load_kv(const char *row, idx k, idx dim, Storage storage) {
    if (storage == FLOAT32) return load_some((const float *)row + k, dim - k, 0);
    return dim - k >= LANES ? widen_float16(row + k * 2) : widen_first(row + k * 2, dim - k);
}

static void rotate_and_store(const void *context, idx task, UNUSED int thread) {
    const Attention *op = context;
    const idx dim = op->head_dim;
    for (idx row = task * ROWS_PER_TASK; row < task_end(task, op->rows); row++) {
        float *queries = queries_of(op, row), *head = queries;
        for (idx h = 0; head < queries_of(op, row + 1); h++, head += dim) {
            const bool value = h >= op->heads + op->kv_heads;
            const Norm by = h < op->heads ? op->query_norm : value ? op->value_norm : op->key_norm;
            if (by.weight) norm_row(head, head, dim, by);
            if (value) continue;
            rotate(head, op->cos + row * op->pairs, op->sin + row * op->pairs, op->pairs);
        }
        const Token *token = op->tokens + row;
        const idx slot = token->depth ? token->tail[token->depth - 1] : token->trunk - 1;
        const float *strip = queries + op->heads * dim;
        for (int kind = 0; op->stores && kind < 2; kind++)
            for (idx index = 0; index < op->kv_heads * dim / op->strip; index++, strip += op->strip)
                store_kv(strip_rows(op, token->own, index, kind) + slot * kv_row_bytes(op), strip,
                         op->strip, op->storage);
    }
}
