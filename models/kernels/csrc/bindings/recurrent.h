/* The functions of module.c that take states. */

/* A list of stretches as _native.pyi has them, with states of this shape. The caller frees it. */
static Stretch *read_stretches(Arrays *loans, PyObject *list, idx rows, int rank, idx *shape[]) {
    Stretch *stretches = PyMem_Calloc(PyList_Size(list) + 1, sizeof *stretches);
    if (!stretches) return (Stretch *)PyErr_NoMemory();
    require(PyList_Size(list) > 0, "there are no stretches");
    Arrays arrays = *loans;
    for (idx i = 0; i < PyList_Size(list) && !PyErr_Occurred(); i++) {
        Stretch *s = stretches + i;
        PyObject *before, *after, *updates = Py_None, *updates_after = Py_None;
        if (!PyArg_ParseTuple(PyList_GetItem(list, i), rank == 3 ? "nnOOOO" : "nnOO", &s->first,
                              &s->end, &before, &after, &updates, &updates_after) ||
            !require(0 <= s->first && s->first < s->end && s->end <= rows, "no such rows"))
            break;
        s->before = borrow(&arrays, before, "before", "f", 0, rank, shape);
        if (updates_after == Py_None)
            s->after = borrow(&arrays, after, "after", "f", PyBUF_WRITABLE, rank, shape);
        if (rank != 3) continue;
        idx update = *shape[1] + *shape[2] + 1;
        s->pending = updates == Py_None ? 0 : UNKNOWN;
        s->updates = READ_OPTIONAL(updates, "f", shape[0], &s->pending, &update);
        if (!s->after)
            s->updates_after = WRITE(updates_after, "f", shape[0],
                                     EXACTLY(s->pending + s->end - s->first), &update);
    }
    *loans = arrays;
    return stretches;
}

static PyObject *py_convolve(PyObject *Py_UNUSED(module), PyObject *args) {
    Cpu cpu;
    PyObject *out, *x, *weights, *bias, *list;
    Convolution op = {.rows = UNKNOWN, .width = UNKNOWN, .channels = UNKNOWN, .taps = UNKNOWN};
    if (!PyArg_ParseTuple(args, "O&OOOOO!", parse_cpu, &cpu, &out, &x, &weights, &bias,
                          &PyList_Type, &list))
        return NULL;
    Arrays arrays = {0};
    op.x = READ(x, "f", &op.rows, &op.width);
    op.weights = READ(weights, "f", &op.taps, &op.channels);
    op.bias = READ_OPTIONAL(bias, "f", &op.channels);
    op.out = WRITE(out, "f", &op.rows, &op.channels);
    require(op.taps > 0 && op.channels <= op.width, "x and the weights differ");
    Stretch *stretches =
        read_stretches(&arrays, list, op.rows, SHAPE(EXACTLY(op.taps - 1), &op.channels));
    op.stretches = stretches, op.stretch_count = PyList_Size(list);
    UNLESS_FAILED(cpu.isa->convolve(&op, cpu.threads))
    PyMem_Free(stretches);
    return release(&arrays, true);
}

static PyObject *py_delta_rule(PyObject *Py_UNUSED(module), PyObject *args) {
    Cpu cpu;
    PyObject *out, *qkv, *projected, *step_bias, *rate, *norm, *list;
    DeltaRule op = {.rows = UNKNOWN, .heads = UNKNOWN, .key_dim = UNKNOWN, .value_dim = UNKNOWN};
    int key_heads;
    if (!PyArg_ParseTuple(args, "O&OOOipOOOfO!", parse_cpu, &cpu, &out, &qkv, &projected,
                          &key_heads, &op.tiled, &step_bias, &rate, &norm, &op.norm.eps,
                          &PyList_Type, &list))
        return NULL;
    Arrays arrays = {0};
    idx values = UNKNOWN;
    op.out = WRITE(out, "f", &op.rows, &values);
    Stretch *stretches =
        read_stretches(&arrays, list, op.rows, SHAPE(&op.heads, &op.key_dim, &op.value_dim));
    op.stretches = stretches, op.stretch_count = PyList_Size(list), op.key_heads = key_heads;
    bool had_memory = true;
    if (require(key_heads > 0 && op.heads % key_heads == 0 && values == op.heads * op.value_dim,
                "the heads don't divide evenly")) {
        const idx channels = 2 * op.key_heads * op.key_dim + values;
        op.gate_stride = channels + values + 2 * op.heads;
        op.qkv = READ(qkv, "f", &op.rows, EXACTLY(channels));
        const float *all = READ(projected, "f", &op.rows, &op.gate_stride);
        op.gates = all ? all + channels : NULL;
        op.step_bias = READ(step_bias, "f", &op.heads);
        op.rate = READ(rate, "f", &op.heads);
        op.norm.weight = READ(norm, "f", &op.value_dim);
        UNLESS_FAILED(had_memory = cpu.isa->delta_rule(&op, cpu.threads))
    }
    PyMem_Free(stretches);
    return release(&arrays, had_memory);
}
