/* The kernels as Python functions. Every shape and index is checked here and in bindings/;
 * _native.pyi has the signatures. The first argument, `cpu`, is (instruction set, threads). */
#include "bindings/arrays.h"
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

#include "bindings/attention.h"
#include "bindings/products.h"
#include "bindings/recurrent.h"

static PyObject *py_map_rows(PyObject *Py_UNUSED(module), PyObject *args) {
    Cpu cpu;
    PyObject *out, *x, *norm;
    int epilogue;
    Rowwise op = {.rows = UNKNOWN, .width = UNKNOWN};
    if (!PyArg_ParseTuple(args, "O&OOOfif", parse_cpu, &cpu, &out, &x, &norm, &op.norm.eps,
                          &epilogue, &op.scale) ||
        !require(STORE <= epilogue && epilogue < GATE_CLAMPED, "no such epilogue"))
        return NULL;
    Arrays arrays = {0};
    op.epilogue = epilogue;
    op.x = READ(x, "f", &op.rows, &op.width);
    op.out = WRITE(out, "f", &op.rows, &op.width);
    if (epilogue < GATE_SILU) op.norm.weight = READ(norm, "f", &op.width);
    UNLESS_FAILED(cpu.isa->map_rows(&op, cpu.threads))
    return release(&arrays, true);
}

static PyObject *py_log_sum_exp(PyObject *Py_UNUSED(module), PyObject *args) {
    Cpu cpu;
    PyObject *out, *x;
    Rowwise op = {.rows = UNKNOWN, .width = UNKNOWN};
    if (!PyArg_ParseTuple(args, "O&OOf", parse_cpu, &cpu, &out, &x, &op.scale)) return NULL;
    Arrays arrays = {0};
    op.x = op.scale ? WRITE(x, "f", &op.rows, &op.width) : READ(x, "f", &op.rows, &op.width);
    op.out = WRITE(out, "f", &op.rows);
    UNLESS_FAILED(cpu.isa->log_sum_exp(&op, cpu.threads))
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
    {"panel_shape", py_panel_shape, METH_VARARGS, NULL},
    {"embed", py_embed, METH_VARARGS, NULL},
    {"pack", py_pack, METH_VARARGS, NULL},
    {"linear", py_linear, METH_VARARGS, NULL},
    {"attend", py_attend, METH_VARARGS, NULL},
    {"mix_experts", py_mix_experts, METH_VARARGS, NULL},
    {"convolve", py_convolve, METH_VARARGS, NULL},
    {"delta_rule", py_delta_rule, METH_VARARGS, NULL},
    {"map_rows", py_map_rows, METH_VARARGS, NULL},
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
