// NumPy writes a format string for every buffer that it exports, which takes longer than a short dot. So short vectors
// are read from the head of the array object, which NumPy's own C macros inline, and which is thus part of its ABI. A
// dtype is trusted only after an array of it has come through the buffer protocol, with every field in agreement.

typedef struct {
    PyObject head;
    const char *data;
    int ndim;
    const Py_ssize_t *shape, *strides;
    PyObject *base, *dtype;
} Ndarray;

static PyObject *ndarray_type, *float_dtype, *byte_dtype;

static int is_ndarray(PyObject *object) {
    static const void *last_other;  // Spares users of other buffers the look-up. It is only compared.
    PyObject *type = (PyObject *)Py_TYPE(object);
    if (ndarray_type || type == last_other) return type == ndarray_type;
    PyObject *numpy = PyDict_GetItemString(PyImport_GetModuleDict(), "numpy");
    PyObject *found = numpy ? PyObject_GetAttrString(numpy, "ndarray") : NULL;
    if (found == type) return ndarray_type = found, 1;
    Py_XDECREF(found);
    PyErr_Clear();
    last_other = type;
    return 0;
}

static void learn_dtype(PyObject *object, const Input *input) {
    if (input->view.ndim != 1 || input->count < 2 || input->view.len >= SPAN * 4 || !is_ndarray(object)) return;
    const Ndarray *array = (const Ndarray *)object;
    PyObject *dtype = PyObject_GetAttrString(object, "dtype"),
             **known = input->type == FLOATS ? &float_dtype : &byte_dtype;
    if (dtype && array->dtype == dtype && array->data == input->view.buf && array->ndim == 1 &&
        array->shape[0] == input->view.shape[0] && array->strides[0] == input->view.strides[0]) {
        PyObject *old = *known;
        *known = dtype;
        dtype = old;
    }
    Py_XDECREF(dtype);
    PyErr_Clear();
}

// NULL unless it is a contiguous vector of a known dtype, and short enough to be done with the GIL held.
static inline const Ndarray *short_vector(PyObject *object) {
    const Ndarray *array = (const Ndarray *)object;
    if ((PyObject *)Py_TYPE(object) != ndarray_type || !(float_dtype || byte_dtype)) return NULL;
    int size = array->dtype == float_dtype ? 4 : array->dtype == byte_dtype ? 1 : 0;
    return size && array->ndim == 1 && array->strides[0] == size && array->shape[0] < SPAN ? array : NULL;
}
