file(GLOB files CONFIGURE_DEPENDS test_*.py)
foreach(file ${files})
  get_filename_component(name ${file} NAME_WE)
  string(REGEX REPLACE "^test_" "cluster_" name ${name})
  add_test(NAME ${name} COMMAND ${GW_PYTHON} -m pytest --build=${PROJECT_BINARY_DIR} ${file}
                                --junit-xml=${PROJECT_BINARY_DIR}/junit/${name}.xml)
  set_tests_properties(${name} PROPERTIES LABELS cluster TIMEOUT 900)
endforeach()
