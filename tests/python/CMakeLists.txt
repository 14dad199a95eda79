set(GW_TORCH_PYTHON ${PROJECT_SOURCE_DIR}/build/torch/bin/python CACHE FILEPATH
    "A Python that has torch and tools/requirements-torch.txt")

set(junit --junit-xml=${PROJECT_BINARY_DIR}/junit)

file(GLOB files CONFIGURE_DEPENDS test_*.py)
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
