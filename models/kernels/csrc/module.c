/* The kernels as Python functions. Every shape and index is checked here; _native.pyi has the
 * signatures. The first argument of each, `cpu`, is (instruction set, threads). */
#include "arrays.h"
#include "pool.h"

static const InstructionSet *const BUILT[] = { /* best first */
#ifdef __x86_64__
    &isa_avx512,
    &isa_avx2,
#elif defined(__aarch64__)
    &isa_dotprod,
    &isa_neon,
#endif
    &isa_portable,
};
#define BUILT_COUNT (sizeof BUILT / sizeof *BUILT)

static const InstructionSet *usable[BUILT_COUNT];
static int usable_count;

typedef struct {
    const InstructionSet *isa;
    int threads;
} Cpu;

static int parse_cpu(PyObject *pair, void *address) {
    Cpu *cpu = address;
    int index;
    if (!PyArg_ParseTuple(pair, "ii", &index, &cpu->threads)) return 0;
    if (!require(0 <= index && index < usable_count, "no such instruction set")) return 0;
    cpu->isa = usable[index];
    return require(1 <= cpu->threads && cpu->threads <= MAX_THREADS, "threads out of range");
}

#define UNLESS_FAILED(statement)                            \
    if (!PyErr_Occurred()) {                                \
        Py_BEGIN_ALLOW_THREADS statement;                   \
        Py_END_ALLOW_THREADS                                \
    }

static bool is_known(Coding c) {
    const bool flags = (c.offsets | c.multipliers | c.codebook) >> 1 == 0;
    return flags && (c.bits == 8 || (2 <= c.bits && c.bits <= 6)) && (!c.codebook || c.bits == 4) &&
           0 <= c.zero && c.zero < 128 &&
           0 < c.block && c.block <= MAX_BLOCK && c.block % CHUNK == 0;
}

/* A `Packed` of native.py, for rows of this many inputs. */
static Matrix read_matrix(Arrays *loans, PyObject *packed, Cpu cpu, idx inputs, int flags) {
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
                      SHAPE(EXACTLY(ceil_div(m.outputs, cpu.isa->panel)),
                            EXACTLY(cpu.isa->panel * column_bytes(&m, inputs))));
    m.bias = READ_OPTIONAL(bias, "f", &m.outputs);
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
    p.matrix = read_matrix(&arrays, packed, cpu, p.inputs, PyBUF_WRITABLE);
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
            p.scales[kind] = READ(scales[kind], "e", &m->outputs, &blocks);
            if (c.multipliers)
                p.multipliers[kind] = READ(multipliers[kind], "b", &m->outputs, &groups);
        }
        require(low->bits > 0 && low->bits + high->bits == c.bits &&
                    lies_within(*low, c.block, p.row_bytes / blocks) &&
                    lies_within(*high, c.block, p.row_bytes / blocks),
                "a plane lies outside its block");
    }
    UNLESS_FAILED(cpu.isa->pack(&p, cpu.threads))
    return release(&arrays, true);
}

static PyObject *py_linear(PyObject *Py_UNUSED(module), PyObject *args) {
    Cpu cpu;
    PyObject *out, *x, *norm, *parts;
    int epilogue;
    Linear op = {.rows = UNKNOWN, .inputs = UNKNOWN};
    if (!PyArg_ParseTuple(args, "O&OOOfO!i", parse_cpu, &cpu, &out, &x, &norm, &op.norm.eps,
                          &PyTuple_Type, &parts, &epilogue) ||
        !require(STORE <= epilogue && epilogue <= GATE_GELU, "no such epilogue") ||
        !require(0 < PyTuple_Size(parts) && PyTuple_Size(parts) <= MAX_PARTS, "too many parts"))
        return NULL;
    Arrays arrays = {0};
    op.epilogue = epilogue;
    op.part_count = PyTuple_Size(parts);
    op.x = READ(x, "f", &op.rows, &op.inputs);
    require(op.rows > 0, "x is empty");
    for (int i = 0; i < op.part_count; i++) {
        op.parts[i] = read_matrix(&arrays, PyTuple_GetItem(parts, i), cpu, op.inputs, 0);
        op.outputs += op.parts[i].outputs;
    }
    if (epilogue >= GATE_SILU) {
        op.outputs = op.parts[0].outputs;
        require(op.part_count == 2 && op.parts[1].outputs == op.outputs, "gates and values differ");
    }
    op.out = WRITE(out, "f", &op.rows, &op.outputs);
    op.norm.weight = READ_OPTIONAL(norm, "f", &op.inputs);
    bool had_memory = true;
    UNLESS_FAILED(had_memory = cpu.isa->linear(&op, cpu.threads))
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
    const Matrix table = read_matrix(&arrays, packed, cpu, width, 0);
    for (idx row = 0; row < rows && !PyErr_Occurred(); row++)
        if (require(0 <= ids[row] && ids[row] < table.outputs, "no such token"))
            cpu.isa->embed(to + row * width, &table, width, ids[row]);
    return release(&arrays, true);
}

/* One layer of a buffer of keys and values. The first buffer settles their type. */
static Segment read_segment(Arrays *loans, PyObject *kv, idx layer, Attention *op, idx start) {
    Arrays arrays = *loans;
    idx layers = UNKNOWN, slots = UNKNOWN;
    const char *types = op->head_dim == UNKNOWN ? "fe" : op->storage == FLOAT16 ? "e" : "f";
    char *all = WRITE(kv, types, &layers, EXACTLY(2), &op->kv_heads, &slots, &op->head_dim);
    *loans = arrays;
    if (!require(0 <= layer && layer < layers, "no such layer")) return (Segment){0};
    const idx item_bytes = arrays.loans->view.itemsize;
    op->storage = item_bytes == 2 ? FLOAT16 : FLOAT32;
    const idx plane = op->kv_heads * slots * op->head_dim * item_bytes;
    return (Segment){all + 2 * layer * plane, all + (2 * layer + 1) * plane, slots, start, 0};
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
    PyObject *out, *qkv, *layouts, *cos, *sin, *query_norm, *key_norm;
    idx layer, width = UNKNOWN, described = 0;
    Attention op = {.rows = UNKNOWN, .kv_heads = UNKNOWN, .head_dim = UNKNOWN, .pairs = UNKNOWN};
    if (!PyArg_ParseTuple(args, "O&OOO!nOOOOffn", parse_cpu, &cpu, &out, &qkv, &PyTuple_Type,
                          &layouts, &layer, &cos, &sin, &query_norm, &key_norm,
                          &op.key_norm.eps, &op.scale, &op.window))
        return NULL;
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
        require(op.kv_heads > 0 && op.head_dim > 0 && width > 0 &&
                    width % (op.kv_heads * op.head_dim) == 0, "the heads don't divide evenly") &&
        require(op.window >= 0, "the window is negative")) {
        op.tokens = tokens;
        op.heads = width / op.head_dim;
        op.qkv = WRITE(qkv, "f", &op.rows, EXACTLY(width + 2 * op.kv_heads * op.head_dim));
        op.cos = READ(cos, "f", &op.rows, &op.pairs);
        op.sin = READ(sin, "f", &op.rows, &op.pairs);
        require(2 * op.pairs <= op.head_dim, "there are more angles than pairs of dimensions");
        op.key_norm.weight = READ_OPTIONAL(key_norm, "f", &op.head_dim);
        op.query_norm = (Norm){READ_OPTIONAL(query_norm, "f", &op.head_dim), op.key_norm.eps};
        UNLESS_FAILED(had_memory = cpu.isa->attend(&op, cpu.threads))
    }
    PyMem_Free(segments);
    PyMem_Free(tokens);
    return release(&arrays, had_memory);
}

static PyObject *py_norm(PyObject *Py_UNUSED(module), PyObject *args) {
    Cpu cpu;
    PyObject *out, *x, *weight;
    Norm by;
    if (!PyArg_ParseTuple(args, "O&OOOf", parse_cpu, &cpu, &out, &x, &weight, &by.eps)) return NULL;
    Arrays arrays = {0};
    idx rows = UNKNOWN, width = UNKNOWN;
    const float *from = READ(x, "f", &rows, &width);
    float *to = WRITE(out, "f", &rows, &width);
    by.weight = READ(weight, "f", &width);
    UNLESS_FAILED(cpu.isa->norm(to, from, rows, width, by, cpu.threads))
    return release(&arrays, true);
}

static PyObject *py_log_sum_exp(PyObject *Py_UNUSED(module), PyObject *args) {
    Cpu cpu;
    PyObject *out, *x;
    if (!PyArg_ParseTuple(args, "O&OO", parse_cpu, &cpu, &out, &x)) return NULL;
    Arrays arrays = {0};
    idx rows = UNKNOWN, width = UNKNOWN;
    const float *from = READ(x, "f", &rows, &width);
    float *to = WRITE(out, "f", &rows);
    UNLESS_FAILED(cpu.isa->log_sum_exp(to, from, rows, width, cpu.threads))
    return release(&arrays, true);
}

static PyObject *py_instruction_sets(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args)) {
    PyObject *names = PyTuple_New(usable_count);
    for (int i = 0; names && i < usable_count; i++) {
        PyObject *name = PyUnicode_FromString(usable[i]->name);
        if (!name || PyTuple_SetItem(names, i, name) < 0) Py_CLEAR(names);
    }
    return names;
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

static PyMethodDef METHODS[] = {
    {"instruction_sets", py_instruction_sets, METH_NOARGS, NULL},
    {"panel_shape", py_panel_shape, METH_VARARGS, NULL},
    {"embed", py_embed, METH_VARARGS, NULL},
    {"pack", py_pack, METH_VARARGS, NULL},
    {"linear", py_linear, METH_VARARGS, NULL},
    {"attend", py_attend, METH_VARARGS, NULL},
    {"norm", py_norm, METH_VARARGS, NULL},
    {"log_sum_exp", py_log_sum_exp, METH_VARARGS, NULL},
    {0},
};

PyMODINIT_FUNC PyInit__native(void) {
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_native", .m_methods = METHODS};
    usable_count = 0;
    for (size_t i = 0; i < BUILT_COUNT; i++)
        if (BUILT[i]->usable()) usable[usable_count++] = BUILT[i];
    return PyModule_Create(&definition);
}
