#include "client/python/native/rounds.h"

#include <stdlib.h>

#include "client/python/native/errors.h"

PyObject *py_round(py_client *client, PyObject *unused)
{
    (void)unused;
    if (!py_enter(client))
        return NULL;
    uint64_t round = gw_round(client->client);
    py_leave(client);
    return PyLong_FromUnsignedLongLong(round);
}

static PyObject *weights_by_rank(const gw_round_site *sites, size_t count)
{
    PyObject *pairs = PyList_New((Py_ssize_t)count);
    for (size_t i = 0; pairs && i < count; i++) {
        PyObject *pair = Py_BuildValue("id", sites[i].rank, sites[i].weight);
        if (!pair || PyList_SetItem(pairs, (Py_ssize_t)i, pair))
            Py_CLEAR(pairs);
    }
    return pairs;
}

PyObject *py_round_sites(py_client *client, PyObject *unused)
{
    uint64_t round = 0;
    size_t count = 0;
    (void)unused;
    if (!py_enter(client))
        return NULL;
    size_t room = (size_t)gw_trainers(client->client);
    gw_round_site *sites = calloc(room, sizeof *sites);
    gw_status status = sites ? gw_round_sites(client->client, &round, sites, room, &count) : GW_OK;
    py_leave(client);
    PyObject *result =
        !sites                       ? PyErr_NoMemory()
        : status == GW_ERR_NO_VALUES ? Py_NewRef(Py_None)
        : status                     ? py_outcome(status)
                 : Py_BuildValue("KN", (unsigned long long)round, weights_by_rank(sites, count));
    free(sites);
    return result;
}
