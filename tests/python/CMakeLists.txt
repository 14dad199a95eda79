set(GW_TORCH_PYTHON ${PROJECT_SOURCE_DIR}/build/torch/bin/python CACHE FILEPATH
    "A Python that has torch and tools/requirements-torch.txt")

set(junit --junit-xml=${PROJECT_BINARY_DIR}/junit)

file(GLOB files CONFIGURE_DEPENDS test_*.py)
foreach(file ${files})
  get_filename_component(name ${file} NAME_WE)
  string(REGEX REPLACE "^test_" "python_" name ${name})
  add_test(NAME ${name} COMMAND ${GW_TORCH_PYTHON} -m pytest --build=${PROJECT_BINARY_DIR} ${file}
                                ${junit}/${name}.xml)
  set_tests_properties(${name} PROPERTIES LABELS python TIMEOUT 900)
endforeach()
