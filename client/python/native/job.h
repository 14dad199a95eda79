/* The methods of a Client that concern the whole job, and the table of all its methods. */
#ifndef GW_CLIENT_PYTHON_NATIVE_JOB_H
#define GW_CLIENT_PYTHON_NATIVE_JOB_H

#include "client/python/native/object.h"

extern PyType_Spec py_client_spec;

#endif
