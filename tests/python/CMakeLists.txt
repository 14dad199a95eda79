set(GW_TORCH_PYTHON ${PROJECT_SOURCE_DIR}/build/torch/bin/python CACHE FILEPATH
    "A Python that has torch and tools/requirements-torch.txt")

set(junit --junit-xml=${PROJECT_BINARY_DIR}/junit)

file(GLOB files CONFIGURE_DEPENDS test_*.py)

if(GW_SANITIZE)
  # The tests that need no optimizer of gradwire.torch, and one short job that has one. They share a
  # process, which imports torch once. pytest must not capture a report that ends that process.
  set(chosen test_async.py
             test_released_checkpoints.py::test_a_released_checkpoint_goes_on_with_the_same_bits)
  list(TRANSFORM chosen PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
  foreach(file ${files})
    file(STRINGS ${file} uses_optimizer REGEX "gradwire\\.torch|twins")
    if(NOT uses_optimizer AND NOT file MATCHES "test_(install|torch_[^/]*)\\.py$")
      list(APPEND chosen ${file})
    endif()
  endforeach()
  add_test(NAME python_extension
           COMMAND ${GW_TORCH_PYTHON} -m pytest --build=${PROJECT_BINARY_DIR} --capture=sys
                   --sanitize=${GW_SANITIZE} ${chosen} ${junit}/python_extension.xml)

  # Python is not built with the sanitizer, which must be loaded first, and needs libstdc++ by then
  # to follow torch's exceptions. It sees objects only if they come from malloc. Python frees little
  # at exit, so leaks are not sought.
  execute_process(COMMAND ${CMAKE_C_COMPILER} -print-file-name=libasan.so
                  OUTPUT_VARIABLE runtime OUTPUT_STRIP_TRAILING_WHITESPACE)
  set(environment LD_PRELOAD=${runtime}:libstdc++.so.6 PYTHONMALLOC=malloc
                  ASAN_OPTIONS=detect_leaks=0:malloc_context_size=8 UBSAN_OPTIONS=print_stacktrace=1)
  set_tests_properties(python_extension PROPERTIES LABELS extension TIMEOUT 900
                                                   ENVIRONMENT "${environment}")
  return()
endif()

# The files in on_ranks are one test, because they share one job.
foreach(file ${files} ${CMAKE_CURRENT_SOURCE_DIR}/on_ranks)
  get_filename_component(name ${file} NAME_WE)
  string(REGEX REPLACE "^test_" "" name ${name})
  set(name python_${name})
  add_test(NAME ${name} COMMAND ${GW_TORCH_PYTHON} -m pytest --build=${PROJECT_BINARY_DIR} ${file}
                                ${junit}/${name}.xml)
  set_tests_properties(${name} PROPERTIES LABELS python TIMEOUT 900)
endforeach()

# Python starts slowly in the emulated machine, so these tests stay inside pytest's process.
add_test(NAME python_rdma
         COMMAND ${PROJECT_SOURCE_DIR}/tools/softroce-vm ${GW_PYTHON} -m pytest
                 --build=${PROJECT_BINARY_DIR} ${CMAKE_CURRENT_SOURCE_DIR}/test_steps.py
                 ${CMAKE_CURRENT_SOURCE_DIR}/test_tables.py
                 --transport=rdma -m smoke ${junit}/python_rdma.xml
         WORKING_DIRECTORY ${PROJECT_BINARY_DIR}/junit)
set_tests_properties(python_rdma PROPERTIES LABELS rdma TIMEOUT 1000 RUN_SERIAL ON)
