/* The functions of module.c that take weights. */

static bool is_known(Coding c) {
    const int flags = c.offsets | c.multipliers;
    const bool table = c.codebook == IQ4_CODES || (c.codebook == FP4_CODES && !flags);
    const bool codes = c.codebook == EVENLY_SPACED ? c.bits == 8 || (2 <= c.bits && c.bits <= 6)
                                                   : c.bits == 4 && table;
    const bool may_offset = !c.codebook && !c.zero && (c.bits == 2 || c.bits == 4 || c.bits == 5);
    const bool offsets = c.offsets ? may_offset : c.bits != 2;
    return codes && offsets && flags >> 1 == 0 && 0 <= c.zero && c.zero < 128 &&
           0 < c.block && c.block <= MAX_BLOCK && c.block % CHUNK == 0;
}

/* A `Packed` of native.py, for rows of this many inputs, that is a stack of `count`. */
static Matrix read_matrix(Arrays *loans, PyObject *packed, Cpu cpu, idx inputs, idx count,
                          int flags) {
    Matrix m = {0};
    Coding *c = &m.coding;
    PyObject *panels, *bias;
    int storage;
    if (PyErr_Occurred() ||
        !PyArg_ParseTuple(packed, "i(iiiiii)nOO", &storage, &c->bits, &c->zero, &c->block,
                          &c->offsets, &c->multipliers, &c->codebook, &m.outputs, &panels, &bias) ||
        !require(FLOAT32 <= storage && storage <= BLOCKS && (storage != BLOCKS || is_known(*c)),
                 "no such format") ||
        !require(m.outputs > 0 && inputs > 0, "the matrix is empty") ||
        !require(storage != BLOCKS || inputs % c->block == 0, "x has the wrong type or shape"))
        return m;
    m.storage = storage;
    Arrays arrays = *loans;
    m.panels = borrow(&arrays, panels, "panels", "B", flags,
                      SHAPE(EXACTLY(count * ceil_div(m.outputs, cpu.isa->panel)),
                            EXACTLY(cpu.isa->panel * column_bytes(&m, inputs))));
    m.bias = READ_OPTIONAL(bias, "f", EXACTLY(count * m.outputs));
    *loans = arrays;
    return m;
}

static bool lies_within(BitPlane plane, idx block, idx block_bytes) {
    const idx bytes = block * plane.bits / 8;
    if (!plane.bits) return plane.start == 0;
    const bool whole_words = plane.run > 0 && plane.run % 4 == 0 && bytes % plane.run == 0;
    const bool whole_runs = plane.run == 1 ? plane.bits == 1 : whole_words;
    return plane.bits > 0 && 8 % plane.bits == 0 && whole_runs && plane.start >= 0 &&
           plane.start + bytes <= block_bytes;
}

static PyObject *py_pack(PyObject *Py_UNUSED(module), PyObject *args) {
    Cpu cpu;
    PyObject *packed, *values, *scales[2], *multipliers[2];
    Packing p = {.row_bytes = UNKNOWN};
    BitPlane *low = p.planes, *high = low + 1;
    if (!PyArg_ParseTuple(args, "O&O!nO(OOOO)((iii)(iii))", parse_cpu, &cpu, &PyTuple_Type, &packed,
                          &p.inputs, &values, scales, scales + 1, multipliers, multipliers + 1,
                          &low->start, &low->bits, &low->run,
                          &high->start, &high->bits, &high->run))
        return NULL;
    Arrays arrays = {0};
    p.matrix = read_matrix(&arrays, packed, cpu, p.inputs, 1, PyBUF_WRITABLE);
    if (PyErr_Occurred()) return release(&arrays, true);
    Matrix *m = &p.matrix;
    const Coding c = m->coding;
    p.panels = (char *)m->panels;
    if (m->storage < INT8) p.row_bytes = column_bytes(m, p.inputs);
    if (m->storage == INT8) {
        p.row_bytes = round_up(p.inputs, INT8_GROUP);
        p.scales[0] = READ(scales[0], "f", &m->outputs, EXACTLY(p.row_bytes / INT8_GROUP));
    }
    p.values = READ(values, "B", &m->outputs, &p.row_bytes);
    if (m->storage == BLOCKS) {
        idx blocks = p.inputs / c.block, groups = p.inputs / group_of(c.bits);
        for (int kind = 0; kind <= c.offsets; kind++) {
            p.scales[kind] = READ(scales[kind], c.codebook == FP4_CODES ? "B" : "e",
                                  &m->outputs, &blocks);
            if (c.multipliers)
                p.multipliers[kind] = READ(multipliers[kind], "b", &m->outputs, &groups);
        }
        require(low->bits > 0 && low->bits + high->bits == c.bits &&
                    lies_within(*low, c.block, p.row_bytes / blocks) &&
                    lies_within(*high, c.block, p.row_bytes / blocks),
                "a plane lies outside its block");
    }
    UNLESS_FAILED(cpu.isa->pack(&p))
    return release(&arrays, true);
}

/* All of a product but its `out`. Each of the parts is a stack of `count`. */
static void read_linear(Arrays *loans, Linear *op, Cpu cpu, PyObject *x, PyObject *norm,
                        PyObject *parts, int epilogue, idx count) {
    if (!require(STORE <= epilogue && epilogue <= GATE_CLAMPED, "no such epilogue") ||
        !require(0 < PyTuple_Size(parts) && PyTuple_Size(parts) <= MAX_PARTS, "too many parts"))
        return;
    Arrays arrays = *loans;
    op->epilogue = epilogue;
    op->part_count = PyTuple_Size(parts);
    op->x = READ(x, "f", &op->rows, &op->inputs);
    require(op->rows > 0, "x is empty");
    for (int i = 0; i < op->part_count; i++) {
        op->parts[i] = read_matrix(&arrays, PyTuple_GetItem(parts, i), cpu, op->inputs, count, 0);
        op->outputs += op->parts[i].outputs;
    }
    if (epilogue >= GATE_SILU) {
        op->outputs = op->parts[0].outputs;
        require(op->part_count == 2 && op->parts[1].outputs == op->outputs,
                "gates and values differ");
    }
    op->norm.weight = READ_OPTIONAL(norm, "f", &op->inputs);
    *loans = arrays;
}

static PyObject *py_linear(PyObject *Py_UNUSED(module), PyObject *args) {
    Cpu cpu;
    PyObject *out, *x, *norm, *parts;
    int epilogue;
    Linear op = {.rows = UNKNOWN, .inputs = UNKNOWN};
    if (!PyArg_ParseTuple(args, "O&OOOfO!if", parse_cpu, &cpu, &out, &x, &norm, &op.norm.eps,
                          &PyTuple_Type, &parts, &epilogue, &op.scale))
        return NULL;
    Arrays arrays = {0};
    read_linear(&arrays, &op, cpu, x, norm, parts, epilogue, 1);
    op.out = WRITE(out, "f", &op.rows, &op.outputs);
    bool had_memory = true;
    UNLESS_FAILED(had_memory = cpu.isa->linear(&op, cpu.threads))
    return release(&arrays, had_memory);
}

static PyObject *py_mix_experts(PyObject *Py_UNUSED(module), PyObject *args) {
    Cpu cpu;
    PyObject *out, *x, *norm, *parts, *down, *scores, *scales;
    int epilogue;
    Mixture op = {.up = {.rows = UNKNOWN, .inputs = UNKNOWN}, .experts = UNKNOWN};
    Linear *up = &op.up;
    if (!PyArg_ParseTuple(args, "O&OOOfO!i(ff)O!OnpOif", parse_cpu, &cpu, &out, &x, &norm,
                          &up->norm.eps, &PyTuple_Type, &parts, &epilogue, &up->slope, &up->limit,
                          &PyTuple_Type, &down, &scores, &op.chosen, &op.renormalize, &scales,
                          &op.accumulate, &op.scale))
        return NULL;
    Arrays arrays = {0};
    op.scores = READ(scores, "f", &up->rows, &op.experts);
    require(0 < op.chosen && op.chosen <= op.experts, "can't choose that many experts");
    require(epilogue >= GATE_SILU, "experts are gated");
    read_linear(&arrays, up, cpu, x, norm, parts, epilogue, op.experts);
    op.down = read_matrix(&arrays, down, cpu, up->outputs, op.experts, 0);
    require(op.down.outputs == up->inputs, "the experts' outputs and inputs differ");
    op.scales = READ_OPTIONAL(scales, "f", &op.experts);
    op.out = WRITE(out, "f", &up->rows, &up->inputs);
    bool had_memory = true;
    UNLESS_FAILED(had_memory = cpu.isa->mix_experts(&op, cpu.threads))
    return release(&arrays, had_memory);
}

static PyObject *py_embed(PyObject *Py_UNUSED(module), PyObject *args) {
    Cpu cpu;
    PyObject *out, *packed, *tokens;
    if (!PyArg_ParseTuple(args, "O&OO!O", parse_cpu, &cpu, &out, &PyTuple_Type, &packed, &tokens))
        return NULL;
    Arrays arrays = {0};
    idx rows = UNKNOWN, width = UNKNOWN;
    float *to = WRITE(out, "f", &rows, &width);
    const int32_t *ids = READ(tokens, "i", &rows);
    const Matrix table = read_matrix(&arrays, packed, cpu, width, 1, 0);
    for (idx row = 0; row < rows && !PyErr_Occurred(); row++)
        if (require(0 <= ids[row] && ids[row] < table.outputs, "no such token"))
            cpu.isa->embed(to + row * width, &table, width, ids[row]);
    return release(&arrays, true);
}

static PyObject *py_panel_shape(PyObject *Py_UNUSED(module), PyObject *args) {
    Cpu cpu;
    Matrix m = {0};
    Coding *c = &m.coding;
    idx inputs;
    if (!PyArg_ParseTuple(args, "O&i(iiiiii)nn", parse_cpu, &cpu, &m.storage, &c->bits, &c->zero,
                          &c->block, &c->offsets, &c->multipliers, &c->codebook,
                          &m.outputs, &inputs) ||
        !require(m.storage != BLOCKS || is_known(*c), "no such format"))
        return NULL;
    const idx panel = cpu.isa->panel;
    return Py_BuildValue("nn", ceil_div(m.outputs, panel), panel * column_bytes(&m, inputs));
}
