/* The function of module.c that takes caches. */

/* A buffer of keys and values, from `layer` on. The first buffer settles their type. */
static Segment read_segment(Arrays *loans, PyObject *kv, idx layer, Attention *op, idx start) {
    Arrays arrays = *loans;
    idx layers = UNKNOWN, slots = UNKNOWN;
    const char *types = op->strip == UNKNOWN ? "fe" : op->storage == FLOAT16 ? "e" : "f";
    char *all = WRITE(kv, types, &layers, EXACTLY(2), &op->buffer_heads, &slots, &op->strip);
    *loans = arrays;
    const idx width = op->buffer_heads * op->strip;
    if (!require(width > 0 && op->head_dim % op->strip == 0, "the heads don't divide evenly") ||
        !require(0 <= layer && layer <= layers - ceil_div(op->kv_heads * op->head_dim, width),
                 "no such layer"))
        return (Segment){0};
    const idx item_bytes = arrays.loans->view.itemsize;
    op->storage = item_bytes == 2 ? FLOAT16 : FLOAT32;
    return (Segment){all + 2 * layer * width * slots * item_bytes, slots, start, 0};
}

/* Describe one cache's new tokens in `tokens`, which has room for `room`. Returns how many. */
static idx read_layout(Arrays *loans, PyObject *layout, idx layer, Attention *op,
                       Segment segments[MAX_SEGMENTS], Token *tokens, idx room) {
    PyObject *kv, *trunks, *depths, *tails, *prefix, *shared;
    if (!PyArg_ParseTuple(layout, "OOOOO!", &kv, &trunks, &depths, &tails,
                          &PyTuple_Type, &prefix) ||
        !require(PyTuple_Size(prefix) < MAX_SEGMENTS, "too many shared segments"))
        return 0;
    Segment *own = segments;
    idx start = 0;
    for (idx i = 0, count; i < PyTuple_Size(prefix); i++, own++) {
        if (!PyArg_ParseTuple(PyTuple_GetItem(prefix, i), "On", &shared, &count)) return 0;
        *own = read_segment(loans, shared, layer, op, start);
        if (!require(0 < count && count <= own->slots, "a slot lies outside the cache")) return 0;
        start += own->count = count;
    }
    *own = read_segment(loans, kv, layer, op, start);
    Arrays arrays = *loans;
    idx rows = UNKNOWN, deepest = UNKNOWN;
    const int32_t *trunk = READ(trunks, "i", &rows), *depth = READ(depths, "i", &rows);
    const int32_t *tail = READ(tails, "i", &rows, &deepest);
    *loans = arrays;
    if (!require(rows <= room, "the layouts have more rows than qkv")) return 0;
    bool inside = true;
    for (idx row = 0; row < rows; row++, tail += deepest) {
        inside &= 0 <= trunk[row] && trunk[row] <= own->slots && 0 <= depth[row] &&
                  depth[row] <= deepest && (trunk[row] || depth[row]);
        for (idx at = 0; at < deepest; at++) inside &= 0 <= tail[at] && tail[at] < own->slots;
        tokens[row] = (Token){segments, own, trunk[row], depth[row], tail};
    }
    return require(inside, "a slot lies outside the cache") ? rows : 0;
}

static PyObject *py_attend(PyObject *Py_UNUSED(module), PyObject *args) {
    Cpu cpu;
    PyObject *out, *qkv, *layouts, *cos, *sin, *query_norm, *key_norm, *value_norm, *sinks;
    idx layer, width = UNKNOWN, described = 0;
    int kv_heads, head_dim;
    Attention op = {.rows = UNKNOWN, .buffer_heads = UNKNOWN, .strip = UNKNOWN, .pairs = UNKNOWN};
    if (!PyArg_ParseTuple(args, "O&OOO!n(ii)pOOOfOfOfOf(fn)n", parse_cpu, &cpu, &out, &qkv,
                          &PyTuple_Type, &layouts, &layer, &kv_heads, &head_dim, &op.stores,
                          &cos, &sin, &query_norm, &op.query_norm.eps, &key_norm, &op.key_norm.eps,
                          &value_norm, &op.value_norm.eps, &sinks, &op.scale, &op.growth,
                          &op.period, &op.window) ||
        !require(kv_heads > 0 && head_dim > 0, "the heads are empty") ||
        !require(op.window >= 0 && op.period > 0, "the window or the period is too short"))
        return NULL;
    op.kv_heads = kv_heads, op.head_dim = head_dim;
    Arrays arrays = {0};
    op.out = WRITE(out, "f", &op.rows, &width);
    const idx caches = PyTuple_Size(layouts);
    Token *tokens = PyMem_Calloc(most(op.rows, 1), sizeof *tokens);
    Segment(*segments)[MAX_SEGMENTS] = PyMem_Calloc(most(caches, 1), sizeof *segments);
    bool had_memory = tokens && segments;
    for (idx i = 0; had_memory && i < caches && !PyErr_Occurred(); i++)
        described += read_layout(&arrays, PyTuple_GetItem(layouts, i), layer, &op, segments[i],
                                 tokens + described, op.rows - described);
    if (had_memory &&
        require(described == op.rows && op.rows > 0, "the layouts have fewer rows than qkv") &&
        require(width > 0 && width % (op.kv_heads * op.head_dim) == 0,
                "the heads don't divide evenly")) {
        op.tokens = tokens;
        op.heads = width / op.head_dim;
        op.qkv = WRITE(qkv, "f", &op.rows,
                       EXACTLY(width + op.stores * 2 * op.kv_heads * op.head_dim));
        op.cos = READ(cos, "f", &op.rows, &op.pairs);
        op.sin = READ(sin, "f", &op.rows, &op.pairs);
        require(2 * op.pairs <= op.head_dim, "there are more angles than pairs of dimensions");
        op.key_norm.weight = READ_OPTIONAL(key_norm, "f", &op.head_dim);
        op.query_norm.weight = READ_OPTIONAL(query_norm, "f", &op.head_dim);
        op.value_norm.weight = READ_OPTIONAL(value_norm, "f", &op.head_dim);
        op.sinks = READ_OPTIONAL(sinks, "f", &op.heads);
        UNLESS_FAILED(had_memory = cpu.isa->attend(&op, cpu.threads))
    }
    PyMem_Free(segments);
    PyMem_Free(tokens);
    return release(&arrays, had_memory);
}
