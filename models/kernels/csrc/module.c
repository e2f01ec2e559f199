/* The kernels as Python functions. Every shape and index is checked here; _native.pyi has the
 * signatures. The first argument of each, `cpu`, is (instruction set, threads). */
#include "arrays.h"
#include "pool.h"

static const InstructionSet *const BUILT[] = { /* best first */
#ifdef __x86_64__
    &isa_avx2,
#elif defined(__aarch64__)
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

/* Weights cross the boundary as raw bits: 32 of them, or 16 (for int8, two inputs' worth). */
static char bits_type(Format format) { return format == FLOAT32 ? 'I' : 'H'; }

static bool check_format(int format) {
    return require(FLOAT32 <= format && format <= INT8, "no such format");
}

static PyObject *py_pack(PyObject *Py_UNUSED(module), PyObject *args) {
    Cpu cpu;
    PyObject *panels, *first, *second;
    int format;
    if (!PyArg_ParseTuple(args, "O&OOOi", parse_cpu, &cpu, &panels, &first, &second, &format) ||
        !check_format(format))
        return NULL;
    Arrays arrays = {0};
    const char type = bits_type(format);
    Packing p = {.outputs = UNKNOWN, .inputs = UNKNOWN, .item_size = type == 'I' ? 4 : 2,
                 .interleave = format == BFLOAT16};
    p.first = READ(first, type, &p.outputs, &p.inputs);
    p.second = READ_OPTIONAL(second, type, &p.outputs, &p.inputs);
    idx count = ceil_div(p.outputs, p.second ? HALF : PANEL);
    p.panels = WRITE(panels, type, &count, &p.inputs, EXACTLY(PANEL));
    UNLESS_FAILED(pack(&p, count, cpu.threads))
    return release(&arrays, true);
}

static PyObject *py_linear(PyObject *Py_UNUSED(module), PyObject *args) {
    Cpu cpu;
    PyObject *out, *x, *norm, *panels, *scales, *bias;
    int format, epilogue;
    Linear op = {.rows = UNKNOWN, .inputs = UNKNOWN, .outputs = UNKNOWN};
    if (!PyArg_ParseTuple(args, "O&OOOf(iOOO)i", parse_cpu, &cpu, &out, &x, &norm, &op.norm.eps,
                          &format, &panels, &scales, &bias, &epilogue) ||
        !check_format(format) ||
        !require(STORE <= epilogue && epilogue <= GATE_GELU, "no such epilogue"))
        return NULL;
    Arrays arrays = {0};
    op.format = format;
    op.epilogue = epilogue;
    op.x = READ(x, 'f', &op.rows, &op.inputs);
    op.out = WRITE(out, 'f', &op.rows, &op.outputs);
    op.norm.weight = READ_OPTIONAL(norm, 'f', &op.inputs);
    idx count = ceil_div(op.outputs, epilogue >= GATE_SILU ? HALF : PANEL);
    idx groups = ceil_div(op.inputs, GROUP);
    idx steps = format == INT8 ? groups * GROUP / 2 : op.inputs;
    op.panels = READ(panels, bits_type(format), &count, &steps, EXACTLY(PANEL));
    if (format == INT8) op.scales = READ(scales, 'f', &count, &groups, EXACTLY(PANEL));
    op.bias = READ_OPTIONAL(bias, 'f', &count, EXACTLY(1), EXACTLY(PANEL));
    require(op.rows > 0 && op.inputs > 0, "x is empty");
    bool had_memory = true;
    UNLESS_FAILED(had_memory = cpu.isa->linear(&op, cpu.threads))
    return release(&arrays, had_memory);
}

/* Describe one cache's new tokens in `tokens`, which has room for `room`. Returns how many. */
static idx read_layout(Arrays *loans, PyObject *layout, idx layer, Attention *op, Token *tokens,
                       idx room) {
    PyObject *kv, *trunks, *depths, *tails;
    if (!PyArg_ParseTuple(layout, "OOOO", &kv, &trunks, &depths, &tails)) return 0;
    Arrays arrays = *loans;
    idx layers = UNKNOWN, slots = UNKNOWN, rows = UNKNOWN, deepest = UNKNOWN;
    float *cache = WRITE(kv, 'f', &layers, EXACTLY(2), &op->kv_heads, &slots, &op->head_dim);
    const int32_t *trunk = READ(trunks, 'i', &rows), *depth = READ(depths, 'i', &rows);
    const int32_t *tail = READ(tails, 'i', &rows, &deepest);
    *loans = arrays;
    if (!require(0 <= layer && layer < layers, "no such layer") ||
        !require(rows <= room, "the layouts have more rows than qkv"))
        return 0;
    const idx plane = op->kv_heads * slots * op->head_dim;
    bool inside = true;
    for (idx row = 0; row < rows; row++, tail += deepest) {
        inside &= 0 <= trunk[row] && trunk[row] <= slots && 0 <= depth[row] &&
                  depth[row] <= deepest && (trunk[row] || depth[row]);
        for (idx at = 0; at < deepest; at++) inside &= 0 <= tail[at] && tail[at] < slots;
        float *keys = cache + 2 * layer * plane;
        tokens[row] = (Token){keys, keys + plane, slots, trunk[row], depth[row], tail};
    }
    return require(inside, "a slot lies outside the cache") ? rows : 0;
}

static PyObject *py_attend(PyObject *Py_UNUSED(module), PyObject *args) {
    Cpu cpu;
    PyObject *out, *qkv, *layouts, *cos, *sin, *query_norm, *key_norm;
    idx layer, width = UNKNOWN, described = 0;
    Attention op = {.rows = UNKNOWN, .kv_heads = UNKNOWN, .head_dim = UNKNOWN};
    if (!PyArg_ParseTuple(args, "O&OOO!nOOOOffn", parse_cpu, &cpu, &out, &qkv, &PyTuple_Type,
                          &layouts, &layer, &cos, &sin, &query_norm, &key_norm,
                          &op.key_norm.eps, &op.scale, &op.window))
        return NULL;
    Arrays arrays = {0};
    op.out = WRITE(out, 'f', &op.rows, &width);
    Token *tokens = PyMem_Calloc(most(op.rows, 1), sizeof *tokens);
    if (!tokens) return release(&arrays, false);
    for (idx i = 0; i < PyTuple_Size(layouts) && !PyErr_Occurred(); i++)
        described += read_layout(&arrays, PyTuple_GetItem(layouts, i), layer, &op,
                                 tokens + described, op.rows - described);
    bool had_memory = true;
    if (require(described == op.rows && op.rows > 0, "the layouts have fewer rows than qkv") &&
        require(op.kv_heads > 0 && op.head_dim > 0 && op.head_dim % 2 == 0 && width > 0 &&
                    width % (op.kv_heads * op.head_dim) == 0, "the heads don't divide evenly") &&
        require(op.window >= 0, "the window is negative")) {
        op.tokens = tokens;
        op.heads = width / op.head_dim;
        op.qkv = WRITE(qkv, 'f', &op.rows, EXACTLY(width + 2 * op.kv_heads * op.head_dim));
        op.cos = READ(cos, 'f', &op.rows, EXACTLY(op.head_dim / 2));
        op.sin = READ(sin, 'f', &op.rows, EXACTLY(op.head_dim / 2));
        op.key_norm.weight = READ_OPTIONAL(key_norm, 'f', &op.head_dim);
        op.query_norm = (Norm){READ_OPTIONAL(query_norm, 'f', &op.head_dim), op.key_norm.eps};
        UNLESS_FAILED(had_memory = cpu.isa->attend(&op, cpu.threads))
    }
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
    const float *from = READ(x, 'f', &rows, &width);
    float *to = WRITE(out, 'f', &rows, &width);
    by.weight = READ(weight, 'f', &width);
    UNLESS_FAILED(cpu.isa->norm(to, from, rows, width, by, cpu.threads))
    return release(&arrays, true);
}

static PyObject *py_log_sum_exp(PyObject *Py_UNUSED(module), PyObject *args) {
    Cpu cpu;
    PyObject *out, *x;
    if (!PyArg_ParseTuple(args, "O&OO", parse_cpu, &cpu, &out, &x)) return NULL;
    Arrays arrays = {0};
    idx rows = UNKNOWN, width = UNKNOWN;
    const float *from = READ(x, 'f', &rows, &width);
    float *to = WRITE(out, 'f', &rows);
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

static PyMethodDef METHODS[] = {
    {"instruction_sets", py_instruction_sets, METH_NOARGS, NULL},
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
