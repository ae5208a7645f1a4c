// Python's buffers as checked arrays. Each function returns 0 with an exception set when it refuses.
#include <Python.h>

#include "tier.h"

typedef enum { FLOATS = 1, SIGNED_BYTES = 2, UNSIGNED_BYTES = 4 } Types;

typedef struct {
    Py_buffer view;
    Types type;
    size_t count;
    const char *data;  // Contiguous once `flatten` has run.
    void *copy;
} Input;

static inline void release(Input *input) {
    PyBuffer_Release(&input->view);
    if (input->copy) PyMem_Free(input->copy);
}

static inline Types type_of(const Py_buffer *view) {
    const char *format = view->format ? view->format : "B";
    int is_native = 1;
    if (*format == '<' || *format == '>' || *format == '!')
        is_native = (*format++ == '<') == PY_LITTLE_ENDIAN;
    else if (*format == '=' || *format == '@')
        format++;
    if (!format[0] || format[1]) return 0;
    if (*format == 'f' && view->itemsize == 4 && is_native) return FLOATS;
    return view->itemsize != 1 ? 0 : *format == 'b' ? SIGNED_BYTES : *format == 'B' ? UNSIGNED_BYTES : 0;
}

static const char *type_names(Types types) {
    return types == FLOATS           ? "float32"
           : types == SIGNED_BYTES   ? "int8"
           : types == UNSIGNED_BYTES ? "uint8"
                                     : "float32 or int8";
}

static void refuse_type(const Py_buffer *view, const char *name, Types types) {
    static const char *const known[][2] = {{"d", "float64"},
                                           {"f", "float32"},
                                           {"e", "float16"},
                                           {"b", "int8"},
                                           {"B", "uint8"},
                                           {"h", "int16"},
                                           {"i", "int32"},
                                           {"q", "int64"},
                                           {"l", sizeof(long) == 8 ? "int64" : "int32"},
                                           {"?", "bool"},
                                           {">f", "big-endian float32"}};
    const char *format = view->format ? view->format : "B", *found = "another type";
    for (size_t i = 0; i < sizeof known / sizeof *known; i++)
        if (!strcmp(format, known[i][0])) found = known[i][1];
    PyErr_Format(PyExc_TypeError, "%s holds %s (format '%s'), but must hold %s. Convert it, as with astype('%s').",
                 name, found, format, type_names(types), type_names(types & FLOATS ? FLOATS : types));
}

// `input` is to be released even if this fails.
static inline int take(Input *input, PyObject *object, const char *name, Types types) {
    input->copy = input->view.obj = NULL;
    if (PyObject_GetBuffer(object, &input->view, PyBUF_RECORDS_RO)) {
        if (PyErr_ExceptionMatches(PyExc_TypeError) || PyErr_ExceptionMatches(PyExc_ValueError))
            PyErr_Format(PyExc_TypeError, "%s is a %R that gives no buffer. Give an array of %s, or a list.", name,
                         (PyObject *)Py_TYPE(object), type_names(types));
        return 0;
    }
    input->type = type_of(&input->view);
    if (!(input->type & types)) return refuse_type(&input->view, name, types), 0;
    input->count = input->type == FLOATS ? input->view.len / 4 : input->view.len;
    input->data = input->view.buf;
    return 1;
}

// Only an array with gaps, or in another order, is copied.
static inline int flatten(Input *input) {
    Py_buffer *view = &input->view;
    if (!view->strides || (view->ndim == 1 && view->strides[0] == view->itemsize) || PyBuffer_IsContiguous(view, 'C'))
        return 1;
    if (!(input->data = input->copy = PyMem_Malloc(view->len))) return PyErr_NoMemory(), 0;
    return !PyBuffer_ToContiguous(input->copy, view, view->len, 'C');
}

static inline int take_flat(Input *input, PyObject *object, const char *name, Types types) {
    return take(input, object, name, types) && flatten(input);
}

// A vector is one row. Rows may lie any distance apart.
static int as_rows(Input *input, Rows *rows) {
    const Py_buffer *view = &input->view;
    int is_matrix = view->ndim == 2, is_in_place = is_matrix && view->strides && view->strides[1] == view->itemsize;
    if (!is_in_place && !flatten(input)) return 0;
    ptrdiff_t stride = is_in_place ? view->strides[0] : view->shape[view->ndim - 1] * view->itemsize;
    *rows = (Rows){input->data, stride, is_matrix ? view->shape[0] : 1};
    return 1;
}

static int take_output(Input *output, PyObject *object, size_t count, size_t size) {
    if (PyObject_GetBuffer(object, &output->view, PyBUF_WRITABLE)) return 0;
    if (output->view.len % size == 0 && output->view.len / size == count) return 1;
    return PyErr_SetString(PyExc_ValueError, "The room for the result has the wrong size."), 0;
}
