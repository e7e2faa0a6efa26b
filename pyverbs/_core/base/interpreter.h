/* What depends on the build of Python. */
#ifndef PV_INTERPRETER_H
#define PV_INTERPRETER_H

#include <Python.h>
#include <stdbool.h>
#include <stdint.h>

/* The extension relies on the GIL, and where there is none a critical section on this object stands in for it:
 * like the GIL, that is given up by `with nogil` and by whatever blocks. tools/serialise.py puts PV_SERIALISED
 * at the start of every function that Python can call, unless that function says without_big_lock(). */
static PyObject *pv_big_lock __attribute__((unused));

#define pv_without_big_lock() ((void)0)

#ifdef Py_GIL_DISABLED
#define PV_SERIALISED \
	PyCriticalSection pv_section __attribute__((cleanup(PyCriticalSection_End))); \
	PyCriticalSection_Begin(&pv_section, pv_big_lock);
#define PV_HAS_GIL 0
#define pv_claim(flag) !__atomic_exchange_n(flag, 1, __ATOMIC_ACQUIRE)
#else
#define PV_HAS_GIL 1
#define pv_claim(flag) (!*(flag) && (*(flag) = 1))
#endif
#define pv_unclaim(flag) __atomic_store_n(flag, 0, __ATOMIC_RELEASE)

/* For a call that may or may not keep the GIL, and is inlined only once. */
static inline void *pv_release_gil(bool release) { return release ? PyEval_SaveThread() : NULL; }

static inline void pv_take_gil(void *thread)
{
	if (thread)
		PyEval_RestoreThread(thread);
}

/* Takes a view if `source` is a flat array of up to `most` signed 64-bit integers, with no gaps. Raises nothing. */
static inline bool pv_get_int64s(PyObject *source, Py_ssize_t most, Py_buffer *view)
{
	if (!PyObject_CheckBuffer(source) || PyObject_GetBuffer(source, view, PyBUF_ND | PyBUF_FORMAT)) {
		PyErr_Clear();
		return false;
	}
	if (view->ndim == 1 && view->shape[0] <= most && view->itemsize == 8 && view->format &&
	    (!strcmp(view->format, "l") || !strcmp(view->format, "q")))
		return true;
	PyBuffer_Release(view);
	return false;
}

static inline PyObject *pv_new_none(void) { return Py_NewRef(Py_None); }

/* Puts `shortcut` in the place of a method, and returns the method, which it calls for what it cannot do itself. */
typedef PyObject *(*pv_method)(PyObject *self, PyObject **args, Py_ssize_t count, PyObject *keywords);

static inline pv_method pv_add_shortcut(PyObject *type, const char *name, void *shortcut)
{
	for (PyMethodDef *method = ((PyTypeObject *)type)->tp_methods; method->ml_name; method++)
		if (!strcmp(method->ml_name, name) && method->ml_flags == (METH_FASTCALL | METH_KEYWORDS)) {
			void *general = (void *)method->ml_meth;

			method->ml_meth = (PyCFunction)shortcut;
			return (pv_method)general;
		}
	return NULL;
}

/* An instance of a class that has no methods in C and holds no objects, at a third of the cost of __new__. */
static inline PyObject *pv_new_plain(PyObject *type, size_t size)
{
	PyObject *object = PyObject_Malloc(size);

	if (!object)
		return PyErr_NoMemory();
	memset(object + 1, 0, size - sizeof(*object));
	return PyObject_Init(object, (PyTypeObject *)type);
}

/* Reads an int from 0 to `most`, or returns false. */
static inline bool pv_read_int(PyObject *value, uint64_t most, uint64_t *result)
{
	long long number;
	int overflow;

	if (!PyLong_Check(value))
		return false;
#if PY_VERSION_HEX >= 0x030c0000
	if (PyUnstable_Long_IsCompact((PyLongObject *)value))
		number = PyUnstable_Long_CompactValue((PyLongObject *)value);
#else
	if ((size_t)Py_SIZE(value) <= 1)
		number = Py_SIZE(value) ? ((PyLongObject *)value)->ob_digit[0] : 0;
#endif
	else
		number = PyLong_AsLongLongAndOverflow(value, &overflow);
	*result = number;
	return number >= 0 && *result <= most;
}

#endif
