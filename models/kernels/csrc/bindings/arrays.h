/* Borrows the memory of Python's arrays for the length of a call, checking type and shape. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <string.h>

#include "../kernels.h"

typedef struct Loan {
    Py_buffer view;
    struct Loan *next;
} Loan;

/* The first failure sets a Python error and makes later borrowing do nothing, so a function can
 * borrow all its arguments and look at PyErr_Occurred once. */
typedef struct {
    Loan *loans;
} Arrays;

#define UNKNOWN ((idx)-1)
#define SHAPE(...) (int)(sizeof((idx *[]){__VA_ARGS__}) / sizeof(idx *)), (idx *[]){__VA_ARGS__}
#define EXACTLY(size) (&(idx){size})

static bool require(bool holds, const char *complaint) {
    if (!holds && !PyErr_Occurred()) PyErr_SetString(PyExc_ValueError, complaint);
    return !PyErr_Occurred();
}

/* The data of a contiguous array whose items have one of the struct codes `types`. Each size in
 * `shape` is checked, or filled in if it is UNKNOWN. */
static void *borrow(Arrays *arrays, PyObject *array, const char *name, const char *types,
                    int flags, int rank, idx *shape[]) {
    if (PyErr_Occurred()) return NULL;
    Loan *loan = PyMem_Malloc(sizeof *loan);
    if (!loan) return PyErr_NoMemory();
    const bool bytes = !strcmp(types, "B"); /* any will do, and numpy is slow to spell a type */
    flags |= PyBUF_C_CONTIGUOUS | (bytes ? 0 : PyBUF_FORMAT);
    if (PyObject_GetBuffer(array, &loan->view, flags) < 0) {
        PyMem_Free(loan);
        return NULL;
    }
    loan->next = arrays->loans;
    arrays->loans = loan;
    const Py_buffer *view = &loan->view;
    const char *type = bytes ? "" : view->format;
    if (!strcmp(type, "l") && view->itemsize == 4) type = "i"; /* numpy's int32 on Windows */
    bool fits = view->ndim == rank &&
                (bytes ? view->itemsize == 1 : strchr(types, type[0]) && !type[1]);
    for (int axis = 0; fits && axis < rank; axis++) {
        if (*shape[axis] == UNKNOWN) *shape[axis] = view->shape[axis];
        fits = *shape[axis] == view->shape[axis];
    }
    return fits ? view->buf : PyErr_Format(PyExc_ValueError, "%s has the wrong type or shape", name);
}

#define READ(array, type, ...) borrow(&arrays, array, #array, type, 0, SHAPE(__VA_ARGS__))
#define WRITE(array, type, ...) \
    borrow(&arrays, array, #array, type, PyBUF_WRITABLE, SHAPE(__VA_ARGS__))
#define READ_OPTIONAL(array, type, ...) (array == Py_None ? NULL : READ(array, type, __VA_ARGS__))

/* Give everything back, and return what the Python function should. */
static PyObject *release(Arrays *arrays, bool had_memory) {
    for (Loan *loan = arrays->loans, *next; loan; loan = next) {
        next = loan->next;
        PyBuffer_Release(&loan->view);
        PyMem_Free(loan);
    }
    if (PyErr_Occurred()) return NULL;
    return had_memory ? Py_NewRef(Py_None) : PyErr_NoMemory();
}
